"""A run's status and history, as the app's user reads them."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from tardis_client import KeyState
from tardis_client.flows._interpreter.state import OUTCOMES, PAGES
from tardis_client.flows._values import Json, decode

STATUSES = ("running", "waiting", "parked", "done", "failed", "cancelled")
FIELDS = ["props", "work", *(f"history.{page}" for page in range(PAGES)), *(f"outcome.{n}" for n in range(OUTCOMES))]


class Entry(NamedTuple):
    """One line of a run's history."""

    number: int
    at: datetime
    what: str
    step: str | None
    detail: str | None


class Activity(NamedTuple):
    """One thing that a run is doing now. Pass a wait's `id` as a signal's `at` to answer just that wait."""

    id: str
    step: str
    state: Literal["running", "retrying", "waiting", "sleeping", "parked", "no_worker"]
    is_undo: bool
    function: str | None
    signals: list[str]
    due: datetime | None
    item: int | None
    attempt: int
    error: str | None


class MapProgress(NamedTuple):
    """How many of a map's items have finished."""

    step: str
    done: int
    count: int  # type: ignore[assignment]


class Request(NamedTuple):
    """A request to a run, which waits for a worker or has its outcome."""

    kind: str
    name: str | None
    at: datetime
    state: Literal["queued", "done", "refused"]
    code: str | None
    message: str | None
    id: str | None
    seq: int | None


@dataclass(frozen=True)
class Run:
    """A snapshot of one run of a flow. In a listing, `props`, `history` and the last three members are None."""

    flow: str
    key: str
    revision: str | None
    id: str
    status: str
    steps: list[str]
    error: str | None
    started_at: datetime
    updated_at: datetime
    ended_at: datetime | None
    props: Json | None
    history: list[Entry] | None
    undoing: bool = False
    not_undone: Sequence[str] = ()
    """The steps whose undo was skipped."""
    in_doubt: Sequence[str] = ()
    """The steps that were skipped or called off, although their effect may have happened."""
    activities: list[Activity] | None = None
    maps: list[MapProgress] | None = None
    requests: list[Request] | None = None

    def as_dict(self) -> Json:
        """As JSON can hold it."""
        lists = {name: getattr(self, name) for name in ("history", "activities", "maps", "requests")}
        return _with_text_times(vars(self)) | {name: rows and as_dicts(rows) for name, rows in lists.items()}


def as_dicts(rows: Sequence[Entry | Activity | MapProgress | Request]) -> list[Json]:
    return [_with_text_times(row._asdict()) for row in rows]


def from_state(state: KeyState | None, *, whole: bool) -> Run | None:
    """The run that a key's state holds, if any. `whole` says that the state was read with `FIELDS`."""
    head = decode(state.head) if state and state.head else {}
    if state is None or "status" not in head:
        return None
    props = history = None
    if whole:
        props = head["props"] if "props" in head else decode(state.fields.get("props", "{}"))
        pages = [decode(text) for name, text in state.fields.items() if name.startswith("history.")]
        entries = {entry[0]: entry for page in [*pages, head["history"]] for entry in page}
        history = [Entry(number, moment(at), *rest) for number, at, *rest in sorted(entries.values())]
    return Run(
        head["flow"],
        head["key"],
        head["revision"],
        head["id"],
        head["status"],
        head["steps"],
        head.get("error"),
        moment(head["started"]),
        moment(head["updated"]),
        moment(head["ended"]) if "ended" in head else None,
        props,
        history,
        head.get("undoing", False),
        head.get("not_undone", []),
        head.get("in_doubt", []),
    )


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _with_text_times(values: Json) -> Json:
    return {name: value.isoformat() if isinstance(value, datetime) else value for name, value in values.items()}
