"""Why an event has come no further with a client id, in words for a person."""

from typing import Literal

from tardis.core.client import ClientId
from tardis.engine.inspector import Inspector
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
_NO_NODE = ", and no node of this client id is running"
_HEADS = {"backing_off": ", which keeps failing", "in_flight": ", which is being handled"}
_LIMITS = {
    "rate": "the rate of {}",
    "max_in_flight": "the limit of {} in flight",
    "max_per_group": "the limit of {} for each group",
    "batch": "a batch of {} to fill",
}


class Stops:
    """Gives the stops of events as they stand at one moment. Only the ids of blocking events are read later."""

    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector
        self._blocked: dict[tuple[str, str], Json] = {}  # by client id and key
        self._unnamed: list[tuple[Json, str, Json, str]] = []

    def of(self, client: ClientId, event: Json, state: Json) -> Json | None:
        """Why an event that the client id holds stands in this state. None if it is being handled."""
        match state["state"]:
            case "backing_off":
                return _stop("failing")
            case "blocked":
                if (line := (client.name, event["key"])) not in self._blocked:
                    self._blocked[line] = self._behind(client, event)
                return self._blocked[line]
            case "paused":
                pattern = next((each for each in sorted(client.paused) if matches(each, event["type"])), "*")
                message = f"An operator has paused delivery of {'all types' if pattern == '*' else repr(pattern)}."
                return {"reason": "paused", "message": message, "pattern": pattern}
            case "waiting":
                return _waiting(self._inspector, client, event["type"], state.get("limit"))
        return stop_for(state["state"])

    async def name_blockers(self) -> None:
        """Complete the stops that were given for blocked events. A blocker that has finished since stays unnamed."""
        seqs = sorted({first["seq"] for _, _, first, _ in self._unnamed})
        ids = {event["seq"]: event["id"] async for event in self._inspector.read_events(seqs)}
        for stop, key, first, doing in self._unnamed:
            if event_id := ids.get(first["seq"]):
                stop["message"] = f"Its key {key!r} is blocked by the earlier event {event_id!r}{doing}."
                stop["first"] = {"id": event_id} | first

    def _behind(self, client: ClientId, event: Json) -> Json:
        """Tell of the first event of the key, since all behind it wait for that one."""
        backlog, key = client.backlog, event["key"]
        seq = backlog.first_ahead_of(event["seq"], LINE_WALKED)
        state = backlog.state_of(seq) if seq else None
        doing = _HEADS.get(state or "", "") if self._inspector.nodes(client) else _NO_NODE
        if seq is None:
            return _blocked(key, f"by over {LINE_WALKED:,} earlier events{doing}")
        if seq in backlog.leases and not backlog.is_pending(seq):
            node, what = backlog.leases[seq].node, "a dead letter" if state == "dead" else "finished"
            return _blocked(key, f"until the node {node!r} stops running an earlier event, which is {what} already")
        stop = _blocked(key, f"by an earlier event{doing}")
        self._unnamed.append((stop, key, {"seq": seq, "type": backlog.type_of(seq), "state": state}, doing))
        return stop


def stop_for(state: str) -> Json | None:
    """The stop of a state that needs no more than its name to explain it."""
    return next((_stop(reason) for reason in _WORDS if reason == state), None)


def _blocked(key: str, how: str) -> Json:
    return {"reason": "blocked", "message": f"Its key {key!r} is blocked {how}."}


def _stop(reason: Reason) -> Json:
    return {"reason": reason, "message": _WORDS[reason]}


def _waiting(inspector: Inspector, client: ClientId, event_type: str, limit: Json | None) -> Json:
    if not (nodes := inspector.nodes(client)):
        return _stop("no_node")
    if all(map(client.backlog.subscriptions_for(event_type).isdisjoint, (node.patterns for node in nodes))):
        return _stop("no_handler")
    if limit is None:
        return (
            _stop("busy") if client.backlog.leases else {"reason": "busy", "message": "No node has asked for it yet."}
        )
    scope = "" if limit["subscription"] else ", over the whole client id"
    return {"reason": "limit", "message": f"It waits for {_LIMITS[limit['option']].format(limit['value'])}{scope}."}
