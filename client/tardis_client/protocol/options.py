"""The options of a subscription and of a client id. The library checks them as they are written, the router again."""

from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from functools import partial

from tardis_client.protocol import MAX_CREDIT, Frame, Invalid
from tardis_client.protocol.durations import check_duration, check_rate

MAX_COUNT = 2**31
MAX_PRIORITY = 1000
DEFAULT_BATCH_WAIT = 1.0
LONGEST_BATCH_WAIT = 86400

CLIENT_OPTIONS = ("rate", "max_in_flight")
LIMITS = (*CLIENT_OPTIONS, "max_per_group")
SHARED = (*LIMITS, "batch")
"""The options that count together for the patterns that were declared together."""


def _whole_number(what: str, least: int, most: int, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
        raise Invalid(f"{what} must be a whole number from {least} to {most:,}, not {value!r:.60}")
    return int(value)


def _backoff(value: object) -> tuple[float, float]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise Invalid(f'backoff must be the first and the longest wait, like ("1m", "6h"), not {value!r:.60}')
    first, longest = (check_duration("backoff", each) for each in value)
    if first > longest:
        raise Invalid(f"backoff's first wait, {value[0]!r}, is longer than its longest, {value[1]!r}")
    return first, longest


CHECKS: dict[str, Callable[[object], object]] = {
    "max_attempts": partial(_whole_number, "max_attempts", 1, MAX_COUNT),
    "rate": check_rate,
    "max_in_flight": partial(_whole_number, "max_in_flight", 1, MAX_COUNT),
    "max_per_group": partial(_whole_number, "max_per_group", 1, MAX_COUNT),
    "priority": partial(_whole_number, "priority", -MAX_PRIORITY, MAX_PRIORITY),
    "backoff": _backoff,
    "timeout": partial(check_duration, "timeout"),
    "batch": partial(_whole_number, "batch", 1, MAX_CREDIT),
    "batch_wait": partial(check_duration, "batch_wait", least=0, most=LONGEST_BATCH_WAIT),
}
"""For each option, the function that checks a value and gives it in the form that travels."""


def check_options(options: Mapping[str, object], known: Collection[str] = CHECKS) -> Frame:
    """The options that are set, in the form that travels. An unknown name is a `TypeError`, as for any keyword."""
    for name in options.keys() - known:
        guess = "".join(f"; did you mean {close!r}?" for close in get_close_matches(name, known, 1))
        raise TypeError(f"{name!r} is not an option here{guess or '; these are: ' + ', '.join(known)}")
    checked = {name: CHECKS[name](value) for name, value in options.items() if value is not None}
    if "batch_wait" in checked and "batch" not in checked:
        raise Invalid("batch_wait needs batch, the most events that the handler takes at once")
    return checked


def scope_of(patterns: Collection[str], options: Mapping[str, object]) -> str | None:
    """The pattern under which these patterns share their limits and batches, if they have any to share."""
    return min(patterns) if len(set(patterns)) > 1 and any(options.get(name) for name in SHARED) else None
