"""What the library raises, and what a handler may raise to say more than "it failed"."""

from datetime import timedelta

from tardis_client.protocol import check_delay
from tardis_client.protocol.durations import parse_duration

Duration = float | timedelta | str
"""Seconds, a `timedelta`, or text like "10m"."""


class TardisError(Exception):
    """The base of the library's errors. `code` names the cause, in a form that programs can compare.

    `maybe_stored` is False only when it is certain that the event is not in the router. If it is True, publish again
    with `id=error.event_id`: that cannot store the event twice.
    """

    def __init__(self, message: str, code: str = "", event_id: str | None = None, maybe_stored: bool = False) -> None:
        super().__init__(message)
        self.code = code
        self.event_id = event_id
        self.event_ids = [] if event_id is None else [event_id]
        """For `publish_many`, the id of each event."""
        self.maybe_stored = maybe_stored


class InvalidEvent(TardisError, ValueError):
    """The event cannot be published as it is. Nothing was sent."""


class Refused(TardisError):
    """The router refused the request. `code` says why."""


class TimedOut(TardisError):
    """No answer came in time. Nothing is sent again after this."""


class CannotConnect(TardisError):
    """The URL, the token or the certificate is wrong, so trying again would not help."""


class ClientClosed(TardisError):
    """The client was closed before the call could finish."""


class WrongProgram(ValueError):
    """What the program defines cannot run, so starting it again would not help."""


class Retry(Exception):
    """Raise it from a handler to have the event again after a wait of your choice."""

    after: float | None = None

    def __init__(self, message: str = "", *, after: Duration | None = None) -> None:
        super().__init__(message)
        self.after = None if after is None else float(check_delay(seconds(after)))


class Reject(Exception):
    """Raise it from a handler to make the event a dead letter at once."""


class InvalidCommit(InvalidEvent, Reject):
    """What a handler tried to stage can never be committed. Unless it is caught, the event becomes a dead letter."""


def seconds(duration: Duration) -> float:
    """A duration in seconds. A value of another type is left for the caller's own check to name."""
    return parse_duration(duration) if isinstance(duration, str | timedelta) else duration
