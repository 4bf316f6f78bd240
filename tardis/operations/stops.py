"""Why an event has come no further with a client id, in words for a person."""

from typing import Literal

from tardis.core.client import ClientId
from tardis.engine.inspector import Inspector
from tardis.operations.selection import standing
from tardis.records import Json
from tardis_client.protocol import matches

Reason = Literal[
    "no_node",
    "no_handler",
    "busy",
    "limit",
    "blocked",
    "paused",
    "catching_up",
    "delayed",
    "failing",
    "dead",
    "discarded",
    "cancelled",
    "expired",
]

LINE_WALKED = 1000
"""How far the first event of a key is looked for."""

_WORDS: dict[Reason, str] = {
    "no_node": "No node of this client id is running. It is delivered as soon as one starts.",
    "no_handler": "No running node has a handler for its type. It is delivered as soon as one with a handler starts.",
    "busy": "The nodes are busy with earlier events.",
    "catching_up": "The client id is catching up on earlier events first.",
    "delayed": "It is delayed, and not due yet.",
    "failing": "Its last attempt failed, and it will be tried again.",
    "dead": "It is a dead letter, and stays one until someone resends or discards it.",
    "discarded": "An operator discarded it, by itself or together with its subscription or its client id.",
    "cancelled": "It was cancelled before it came due.",
    "expired": "It expired before a handler had finished it.",
}
_HEADS = {"backing_off": ", which keeps failing", "in_flight": ", which is being handled"}
_LIMITS = {
    "rate": "the rate of {}",
    "max_in_flight": "the limit of {} in flight",
    "max_per_group": "the limit of {} for each group",
    "batch": "a batch of {} to fill",
}


async def stop_of(inspector: Inspector, name: str, event: Json, state: Json) -> Json | None:
    """Why the event stands in this state with this client id. None if it is being handled, or has been."""
    client = inspector.find_client(name)
    match state:
        case {"state": "backing_off"}:
            return _stop("failing")
        case {"state": "blocked"} if client:
            return await _blocked(inspector, client, event)
        case {"state": "paused"} if client:
            pattern = next((each for each in sorted(client.paused) if matches(each, event["type"])), "*")
            what = "all types" if pattern == "*" else repr(pattern)
            return {"reason": "paused", "message": f"An operator has paused delivery of {what}.", "pattern": pattern}
        case {"state": "waiting"} if client:
            return _waiting(inspector, client, event["type"], state.get("limit"))
    return _stop(state["state"]) if state["state"] in _WORDS else None


def _stop(reason: Reason) -> Json:
    return {"reason": reason, "message": _WORDS[reason]}


def _waiting(inspector: Inspector, client: ClientId, event_type: str, limit: Json | None) -> Json:
    if not (nodes := inspector.nodes(client)):
        return _stop("no_node")
    if all(map(client.backlog.subscriptions_for(event_type).isdisjoint, (node.patterns for node in nodes))):
        return _stop("no_handler")
    if limit is None:
        return _stop("busy")
    scope = "" if limit["subscription"] else ", over the whole client id"
    return {"reason": "limit", "message": f"It waits for {_LIMITS[limit['option']].format(limit['value'])}{scope}."}


async def _blocked(inspector: Inspector, client: ClientId, event: Json) -> Json:
    """Name the first event of the key, since all behind it wait for that one."""
    seq = event["seq"]
    for _ in range(LINE_WALKED):
        if (ahead := client.backlog.ahead_of(seq)) is None:
            break
        seq = ahead
    state = standing(inspector, client, seq)["state"]
    first = [
        {"id": each["id"], "seq": seq, "type": each["type"], "state": state}
        async for each in inspector.read_events([seq])
    ]
    doing = _HEADS.get(state, "") if inspector.nodes(client) else ", and no node of this client id is running"
    what = (
        f"the earlier event {first[0]['id']!r}{doing}"
        if first and state
        else "a handler that is still running an earlier event"
    )
    message = f"Its key {event['key']!r} is blocked by {what}."
    return {"reason": "blocked", "message": message} | ({"first": first[0]} if first and state else {})
