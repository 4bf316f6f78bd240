"""The table of HTTP routes, from which both the application's routes and the OpenAPI document are built.

To add a route, write its handler and give it an entry here.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from pydantic import BaseModel
from starlette.responses import Response

from tardis.records import Action
from tardis.web import flow_queries, history_queries, models, queries
from tardis.web.routes.events import EventRoutes
from tardis.web.routes.files import FileRoutes
from tardis.web.routes.flows import FlowRoutes
from tardis.web.routes.history import HistoryRoutes
from tardis.web.routes.operations import OperationRoutes
from tardis.web.routes.schedules import ScheduleRoutes
from tardis.web.routes.state import StateRoutes
from tardis.web.routes.status import StatusRoutes
from tardis.web.routes.streams import LINES

JSON = "application/json"
STREAM = "text/event-stream"


class RouteGroup(Protocol):
    """A class whose methods are handlers."""

    tag: str
    """The heading of its routes in the OpenAPI document."""


@dataclass(frozen=True)
class Endpoint:
    """One HTTP route: the handler that serves it, and what the OpenAPI document says about it."""

    name: str
    route: str
    """The method and the path, in Starlette's notation."""
    handler: Callable[..., Awaitable[Response]]
    """A method of the class under which the table lists this endpoint."""
    summary: str
    answer: str | None = None
    """The name of a model among the answers in `openapi`, which are too slow to import at the start."""
    takes: type[BaseModel] | None = None
    """The body of a POST, or else the query string."""
    media_type: str = JSON
    is_job: bool = False
    """It reports its progress to a caller that accepts lines of JSON."""

    @property
    def method(self) -> str:
        return self.route.split()[0]

    @property
    def pattern(self) -> str:
        return self.route.split()[1]

    @property
    def path(self) -> str:
        """The path in OpenAPI's notation, which cannot say that a parameter may hold slashes."""
        return self.pattern.replace(":path}", "}")


_GET, _POST = "GET /v1/clients/{client}", "POST /v1/clients/{client}"
_APP, _FLOW = "/v1/apps/{app}", "/v1/apps/{app}/flows/{flow}"


def _act(name: str, path: str, action: Action, summary: str) -> Endpoint:
    handler = partial(OperationRoutes.act, action=action, dead=path.startswith("dead"))
    return Endpoint(name, f"{_POST}/{path}", handler, summary, "Acted", queries.Act, is_job=True)


def _change(name: str, action: str, summary: str) -> Endpoint:
    handler = partial(FlowRoutes.change, action=action)
    return Endpoint(name, f"POST {_FLOW}/{action}", handler, summary, "FlowDetails", flow_queries.FlowVersion)


ENDPOINTS: dict[type[RouteGroup], list[Endpoint]] = {
    EventRoutes: [
        Endpoint(
            "publish", "POST /v1/events", EventRoutes.publish, "Store events, all or nothing", "Receipt", models.Event
        ),
        Endpoint(
            "cancelTimer",
            "DELETE /v1/timers/{name:path}",
            EventRoutes.cancel_timer,
            "Withdraw a named timer",
            "Cancelled",
            models.WhichTimer,
        ),
        Endpoint("pull", f"{_POST}/pull", EventRoutes.pull, "Subscribe, and lease events", "Pulled", models.Pull),
        Endpoint("ack", f"{_POST}/ack", EventRoutes.ack, "Finish events", "Settled", models.Settle),
        Endpoint("extend", f"{_POST}/extend", EventRoutes.extend, "Renew leases", "Settled", models.Settle),
        Endpoint("nack", f"{_POST}/nack", EventRoutes.nack, "Report failures", "Settled", models.SettleFailed),
        Endpoint("release", f"{_POST}/release", EventRoutes.release, "Give events back", "Settled", models.Settle),
        Endpoint(
            "unsubscribe",
            f"{_POST}/unsubscribe",
            EventRoutes.unsubscribe,
            "End subscriptions",
            "Unsubscribed",
            models.Unsubscribe,
        ),
    ],
    StateRoutes: [
        Endpoint(
            "commit",
            f"{_POST}/commit",
            StateRoutes.commit,
            "Ack, emit, change state and cancel",
            "Committed",
            models.Commit,
        ),
        Endpoint(
            "listStates", f"{_GET}/state", StateRoutes.list, "List states, by key", "KeyStates", models.WhichStates
        ),
        Endpoint(
            "getState", _GET + "/state/{key:path}", StateRoutes.one, "One key's state", "KeyFields", models.WhichFields
        ),
        Endpoint("countStates", f"{_GET}/labels", StateRoutes.labels, "How many states have each label", "Labels"),
    ],
    ScheduleRoutes: [
        Endpoint("listSchedules", "GET /v1/schedules", ScheduleRoutes.list, "List schedules", "Schedules"),
        Endpoint(
            "runSchedule",
            _POST + "/schedules/{name:path}/run",
            ScheduleRoutes.run,
            "Tick now",
            "Ticked",
            queries.DryRun,
        ),
        Endpoint(
            "removeSchedule",
            _POST + "/schedules/{name:path}/remove",
            ScheduleRoutes.remove,
            "Remove a schedule that no live node declares",
            "Unsubscribed",
            queries.DryRun,
        ),
    ],
    FlowRoutes: [
        Endpoint("getApp", f"GET {_APP}", FlowRoutes.app, "An app's flows, functions and resources", "FlowApp"),
        Endpoint(
            "checkFlow", f"POST {_APP}/check", FlowRoutes.check, "Check a flow", "FlowChecked", flow_queries.FlowText
        ),
        Endpoint(
            "deployFlow",
            f"POST {_APP}/deploy",
            FlowRoutes.deploy,
            "Deploy a drawn flow",
            "FlowDetails",
            flow_queries.FlowDeploy,
        ),
        Endpoint("getFlow", f"GET {_FLOW}", FlowRoutes.flow, "A flow and its revisions", "FlowDetails"),
        _change("stopFlow", "stop", "Have a drawn flow take no new work"),
        _change("resumeFlow", "resume", "Have a drawn flow take new work again"),
        _change("handOverFlow", "hand-over", "Let code take a drawn flow's name"),
        Endpoint("getRun", f"GET {_FLOW}/runs/{{key:path}}", FlowRoutes.run, "A run and its requests", "ShownRun"),
        Endpoint(
            "previewRequest",
            f"POST {_FLOW}/preview",
            FlowRoutes.preview,
            "What a request would do to a run",
            "RunPreview",
            flow_queries.RunRequest,
        ),
    ],
    HistoryRoutes: [
        Endpoint(
            "search",
            "GET /v1/events",
            HistoryRoutes.search,
            "Find retained events, newest first",
            "Found",
            history_queries.Search,
        ),
        Endpoint(
            "trace",
            "GET /v1/events/{id:path}",
            HistoryRoutes.trace,
            "What happened to an event",
            "TracedEvent",
            queries.Trace,
        ),
        Endpoint(
            "story",
            "GET /v1/stories/{id:path}",
            HistoryRoutes.story,
            "What led to an event, and what it led to",
            "Story",
            history_queries.WhichStory,
        ),
        Endpoint(
            "causes", "GET /v1/status/causes", HistoryRoutes.causes, "Which types have lately led to which", "Links"
        ),
        Endpoint("traffic", "GET /v1/status/traffic", HistoryRoutes.traffic, "Counts by client id and type", "Traffic"),
    ],
    OperationRoutes: [
        Endpoint(
            "export",
            "GET /v1/export",
            OperationRoutes.export,
            "Retained events as JSON lines, oldest first. The last line has `history_from`, or is a refusal",
            takes=queries.Which,
            media_type=LINES,
        ),
        Endpoint(
            "listPending",
            f"{_GET}/pending",
            partial(OperationRoutes.list, dead=False),
            "List pending events",
            "HeldEvents",
            queries.PagedHeld,
        ),
        Endpoint(
            "listDead",
            f"{_GET}/dead",
            partial(OperationRoutes.list, dead=True),
            "List dead letters",
            "HeldEvents",
            queries.PagedHeld,
        ),
        _act("retryPending", "pending/retry", "hurry", "End the back-off of pending events"),
        _act("buryPending", "pending/dead", "bury", "Make pending events dead letters"),
        _act("discardPending", "pending/discard", "discard", "Discard pending events"),
        _act("resendDead", "dead/resend", "resend", "Make dead letters pending again"),
        _act("discardDead", "dead/discard", "discard", "Discard dead letters"),
        Endpoint(
            "listDelayed",
            "GET /v1/delayed",
            OperationRoutes.list_delayed,
            "List delayed events",
            "DelayedEvents",
            queries.PagedDelayed,
        ),
        Endpoint(
            "cancel",
            "POST /v1/delayed/cancel",
            OperationRoutes.cancel,
            "Cancel delayed events",
            "Acted",
            queries.Cancel,
            is_job=True,
        ),
        Endpoint(
            "replay",
            f"{_POST}/replay",
            OperationRoutes.replay,
            "Deliver history again",
            "Replayed",
            queries.Replay,
            is_job=True,
        ),
        Endpoint(
            "pause",
            f"{_POST}/pause",
            partial(OperationRoutes.pause, paused=True),
            "Hold back deliveries",
            "Paused",
            queries.Pause,
        ),
        Endpoint(
            "resume",
            f"{_POST}/resume",
            partial(OperationRoutes.pause, paused=False),
            "End a pause",
            "Paused",
            queries.Pause,
        ),
        Endpoint(
            "remove",
            f"{_POST}/remove",
            OperationRoutes.remove,
            "Remove a client id",
            "Removed",
            queries.Remove,
            is_job=True,
        ),
        Endpoint(
            "confirm",
            "POST /v1/plans/{id}",
            OperationRoutes.confirm,
            "Do what a dry run counted, once",
            "Confirmed",
            queries.Confirm,
            is_job=True,
        ),
        Endpoint(
            "backup",
            "GET /v1/backup",
            OperationRoutes.backup,
            "Download a backup",
            media_type="application/octet-stream",
        ),
    ],
    StatusRoutes: [
        Endpoint("status", "GET /v1/status", StatusRoutes.status, "The router's state in brief", "Status"),
        Endpoint(
            "watchStatus",
            "GET /v1/status/stream",
            StatusRoutes.stream,
            "The status as it changes",
            "Status",
            media_type=STREAM,
        ),
        Endpoint("history", "GET /v1/status/history", StatusRoutes.history, "Recent rates", "History"),
        Endpoint("client", _GET, StatusRoutes.client, "One client id in full", "ClientDetails"),
        Endpoint(
            "tail", "GET /v1/tail", StatusRoutes.tail, "Events as they are published", "Passed", queries.Tail, STREAM
        ),
        Endpoint("token", "GET /v1/token", StatusRoutes.token, "What the request's token may do", "TokenRights"),
        Endpoint("metrics", "GET /metrics", StatusRoutes.metrics, "Prometheus metrics", media_type="text/plain"),
        Endpoint("ready", "GET /healthz", StatusRoutes.healthz, "Whether pulls and acks work", "Health"),
        Endpoint("alive", "GET /livez", StatusRoutes.livez, "Whether the process answers", "Alive"),
    ],
    FileRoutes: [
        Endpoint("console", "GET /", FileRoutes.console, "The console", media_type="text/html"),
        Endpoint(
            "consoleFile", "GET /page/{file:path}", FileRoutes.console_file, "A file of the console", media_type="*/*"
        ),
        Endpoint("openapi", "GET /openapi.json", FileRoutes.openapi, "This description"),
    ],
}
