"""Telling the flow engine's own client ids and event types from those of services."""

from tardis.core.client import ClientId
from tardis.engine.inspector import Inspector


def id_of(app: str, *parts: str) -> str:
    return ".".join(("flows", app, *parts))


def app_of(inspector: Inspector, client: ClientId) -> str | None:
    """The app whose workers use this client id, if any."""
    first, app, *_ = f"{client.name}.".split(".")
    return app if first == "flows" and inspector.find_client(id_of(app, "runs")) else None


def is_told_by_runs(inspector: Inspector, event_type: str) -> bool:
    """Whether an app publishes this type whether or not anybody listens, or did so along an edge that has drained."""
    first, app, *_ = f"{event_type}.".split(".")
    is_news = first == "flow" or event_type == id_of(app, "catalog", "changed")
    is_edge = event_type.startswith((id_of(app, "edge", ""), id_of(app, "keyed", "")))
    return (is_news or is_edge) and inspector.find_client(id_of(app, "runs")) is not None


def may_read_runs_by(client_id: str) -> str | None:
    """The event type whose publishers may read this id's state, if it holds an app's catalog or its runs."""
    match client_id.split("."):
        case ["flows", app] | ["flows", app, "runs"]:
            return id_of(app, "check")
    return None
