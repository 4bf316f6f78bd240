"""The two ways in which the server says no: to a request, and to being started."""

from typing import Any

STATUS = {
    "invalid": 400,
    "unsupported_version": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "too_slow": 408,
    "id_conflict": 409,
    "stale_resend": 409,
    "stale_lease": 409,
    "stale_plan": 409,
    "stale_version": 409,
    "no_worker": 409,
    "still_declared": 409,
    "not_paused": 409,
    "would_strand": 409,
    "wrong_shard": 409,
    "too_large": 413,
    "limit_reached": 429,
    "internal": 500,
    "outcome_unknown": 503,
    "unavailable": 503,
    "storage_full": 507,
    "storage_failed": 507,
}


class Refusal(Exception):
    """An answer to a client, with a stable code. Unless the status is 500 or 503, nothing was stored."""

    def __init__(self, code: str, message: str, **details: object) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = details
        self.status = STATUS[code]

    def body(self) -> dict[str, Any]:
        return {"error": {"code": self.code, "message": self.message, **self.details}}


class CannotStart(Exception):
    """A fault that the operator must mend first. The message is one line and names the way out."""
