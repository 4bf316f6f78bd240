"""Which event is being handled here, and so is the cause of whatever is published."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

HANDLED: ContextVar[Sequence[str]] = ContextVar("tardis_cause", default=())
"""Inside a handler, a list with its event's id. The list is emptied as it returns, for the tasks that outlive it."""


def current() -> str | None:
    for event_id in HANDLED.get():  # Another thread may be emptying it.
        return event_id
    return None


@contextmanager
def handling(event_id: str) -> Iterator[None]:
    token = HANDLED.set(handled := [event_id])
    try:
        yield
    finally:
        handled.clear()
        HANDLED.reset(token)
