"""What a commit may hold. The library checks it as it is staged, and the router when it arrives."""

from collections.abc import Mapping
from typing import Any

from tardis_client.protocol import MAX_BATCH, MAX_DELAY, Invalid, check_name, over_limit, text_size

MAX_HEAD = 16 * 1024
MAX_LABELS = 64
MAX_LEASE = 64
NO_COMMIT_IN_BATCH = (
    "emit, cancel and state do not work in a batch, which is acked as a whole; publish through the client instead"
)

_COMMIT_FIELDS = frozenset({"lease", "emit", "cancel", "state"})
_TIMER_FIELDS = frozenset({"timer", "key"})
_CHANGE_FIELDS = frozenset({"clear", "delete", "set", "head", "labels", "keep", "damaged"})


def check_commit(commit: Mapping[str, Any], max_payload: int) -> int:
    """Checks all but the emitted events, which are checked as published ones are. Returns the size of its texts."""
    _check_fields("a commit", commit, _COMMIT_FIELDS)
    if type(commit.get("lease")) is not str or len(commit["lease"]) > MAX_LEASE:
        raise Invalid("a commit needs the lease of its event")
    for event in _items("emits", commit.get("emit", [])):
        if type(event) is not dict:
            raise Invalid(f"an emitted event must be an object, not {type(event).__name__}")
        if "seq_field" in event:
            check_name("seq_field", event["seq_field"])
    for cancel in _items("cancels", commit.get("cancel", [])):
        check_cancel(cancel)
    return _check_change(commit["state"], max_payload) if "state" in commit else 0


def check_count(what: str, count: int) -> None:
    if count > MAX_BATCH:
        raise Invalid(f"the commit has {count:,} {what}; the limit is {MAX_BATCH:,}", "too_large")


def check_cancel(cancel: object) -> None:
    """A cancel is an event's seq, or an object with the name of a `timer` and perhaps its `key`."""
    if type(cancel) is dict:
        _check_fields("a cancel", cancel, _TIMER_FIELDS)
        check_name("timer", cancel.get("timer"))
        if cancel.get("key") is not None:
            check_name("key", cancel["key"])
    elif type(cancel) is not int or not 0 <= cancel < 2**53:
        raise Invalid(f"cancel takes a timer's name, or an event's seq, which is a whole number, not {cancel!r:.64}")


def check_head(head: object) -> int:
    size = 0 if head is None else text_size("head", head)
    if size > MAX_HEAD:
        raise over_limit("head", size, MAX_HEAD)
    return size


def check_field(name: object, text: object, max_payload: int) -> int:
    what = f"field {check_name('field name', name)!r}"
    size = text_size(what, text)
    if size > max_payload:
        raise over_limit(what, size, max_payload, "limits.payload")
    return size


def check_labels(labels: object) -> int:
    if not isinstance(labels, list):
        raise Invalid(f"labels must be a list of texts, not {type(labels).__name__}")
    if len(labels) > MAX_LABELS:
        raise Invalid(f"there are {len(labels):,} labels; the limit is {MAX_LABELS}", "too_large")
    return sum(len(check_name("label", label)) for label in labels)


def check_keep(keep: object) -> float:
    if isinstance(keep, bool) or not isinstance(keep, int | float) or not 0 <= keep <= MAX_DELAY:
        raise Invalid(f"keep must be a number of seconds from 0 to {MAX_DELAY:,} (ten years)")
    return float(keep)


def _check_change(change: Any, max_payload: int) -> int:
    if type(change) is not dict:
        raise Invalid(f"state must be an object, not {type(change).__name__}")
    _check_fields("state", change, _CHANGE_FIELDS)
    if type(change.get("clear", False)) is not bool or change.get("damaged", False) is not False:
        raise Invalid("clear must be true or false, and damaged can only be set to false")
    size = check_head(change.get("head"))
    if "labels" in change:
        size += check_labels(change["labels"])
    if "keep" in change:
        check_keep(change["keep"])
    deleted, pairs = _items("field changes", change.get("delete", [])), _items("field changes", change.get("set", []))
    check_count("field changes", len(deleted) + len(pairs))
    for name in deleted:
        check_name("field name", name)
    for pair in pairs:
        if not isinstance(pair, list | tuple) or len(pair) != 2:
            raise Invalid("set must be a list of [name, text] pairs")
        size += check_field(pair[0], pair[1], max_payload)
    return size


def _check_fields(what: str, given: Mapping[str, Any], known: frozenset[str]) -> None:
    if not known.issuperset(given):
        raise Invalid(f"{what} has no field {min(given.keys() - known)[:64]!r}")


def _items(what: str, items: object) -> list[Any]:
    if type(items) is not list:
        raise Invalid(f"the {what} must be a list, not {type(items).__name__}")
    check_count(what, len(items))
    return items
