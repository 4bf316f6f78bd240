"""Each HTTP route: what it is for, the model that validates its request, and the shape of its answer."""

from dataclasses import dataclass

from pydantic import BaseModel

from tardis.web import models, queries
from tardis.web.openapi import answers

JSON = "application/json"
STREAM = "text/event-stream"


@dataclass(frozen=True)
class Operation:
    name: str
    route: str
    summary: str
    answer: type[BaseModel] | None = None
    takes: type[BaseModel] | None = None
    """The body of a POST, or the query string of a GET."""
    media_type: str = JSON
    is_job: bool = False
    """It reports its progress to a caller that accepts lines of JSON."""


_GET, _POST = "GET /v1/clients/{client}", "POST /v1/clients/{client}"


def _act(name: str, path: str, summary: str) -> Operation:
    return Operation(name, f"{_POST}/{path}", summary, answers.Acted, queries.Act, is_job=True)


OPERATIONS = {
    "events": [
        Operation("publish", "POST /v1/events", "Store events, all or nothing", answers.Receipt, models.Event),
        Operation("pull", f"{_POST}/pull", "Subscribe, and lease events", answers.Pulled, models.Pull),
        Operation("ack", f"{_POST}/ack", "Finish events", answers.Settled, models.Settle),
        Operation("extend", f"{_POST}/extend", "Renew leases", answers.Settled, models.Settle),
        Operation("nack", f"{_POST}/nack", "Report failures", answers.Settled, models.SettleFailed),
        Operation("unsubscribe", f"{_POST}/unsubscribe", "End subscriptions", answers.Unsubscribed, models.Unsubscribe),
    ],
    "state": [
        Operation("commit", f"{_POST}/commit", "Ack, emit, change state and cancel", answers.Committed, models.Commit),
        Operation("listStates", f"{_GET}/state", "List states, by key", answers.KeyStates, models.WhichStates),
        Operation("getState", _GET + "/state/{key}", "One key's state", answers.KeyFields, models.WhichFields),
        Operation("countStates", f"{_GET}/labels", "How many states have each label", answers.Labels),
    ],
    "operations": [
        Operation("search", "GET /v1/events", "Find retained events, newest first", answers.Found, queries.Paged),
        Operation(
            "export",
            "GET /v1/export",
            "Retained events as JSON lines, oldest first. The last line has `history_from`, or is a refusal",
            takes=queries.Which,
            media_type="application/x-ndjson",
        ),
        Operation("trace", "GET /v1/events/{id}", "What happened to an event", answers.TracedEvent, queries.Trace),
        Operation("listPending", f"{_GET}/pending", "List pending events", answers.HeldEvents, queries.PagedHeld),
        Operation("listDead", f"{_GET}/dead", "List dead letters", answers.HeldEvents, queries.PagedHeld),
        _act("retryPending", "pending/retry", "End the back-off of pending events"),
        _act("buryPending", "pending/dead", "Make pending events dead letters"),
        _act("discardPending", "pending/discard", "Discard pending events"),
        _act("resendDead", "dead/resend", "Make dead letters pending again"),
        _act("discardDead", "dead/discard", "Discard dead letters"),
        Operation("replay", f"{_POST}/replay", "Deliver history again", answers.Replayed, queries.Replay, is_job=True),
        Operation("pause", f"{_POST}/pause", "Hold back deliveries", answers.Paused, queries.Pause),
        Operation("resume", f"{_POST}/resume", "End a pause", answers.Paused, queries.Pause),
        Operation("remove", f"{_POST}/remove", "Remove a client id", answers.Removed, queries.Remove, is_job=True),
        Operation("backup", "GET /v1/backup", "Download a backup", media_type="application/octet-stream"),
    ],
    "status": [
        Operation("status", "GET /v1/status", "The router's state in brief", answers.Status),
        Operation("watchStatus", "GET /v1/status/stream", "The status as it changes", answers.Status, None, STREAM),
        Operation("history", "GET /v1/status/history", "Recent rates", answers.History),
        Operation("traffic", "GET /v1/status/traffic", "Counts by client id and type", answers.Traffic),
        Operation("client", _GET, "One client id in full", answers.ClientDetails),
        Operation("tail", "GET /v1/tail", "Events as they are published", answers.Passed, queries.Tail, STREAM),
        Operation("metrics", "GET /metrics", "Prometheus metrics", media_type="text/plain"),
        Operation("ready", "GET /healthz", "Whether pulls and acks work", answers.Health),
        Operation("alive", "GET /livez", "Whether the process answers", answers.Alive),
    ],
    "files": [
        Operation("console", "GET /", "The console", media_type="text/html"),
        Operation("consoleFile", "GET /page/{file}", "A file of the console", media_type="*/*"),
        Operation("openapi", "GET /openapi.json", "This description"),
    ],
}
