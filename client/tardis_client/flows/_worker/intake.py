"""Turning an ordinary event into requests to runs: starts and signals."""

import json
import logging
from collections.abc import Iterable

from tardis_client import Client, Event, Reject
from tardis_client.flows._interpreter.messages import checked_via
from tardis_client.flows._names import AppNames, is_announcement, run_key
from tardis_client.flows._values import Json, encode, properties
from tardis_client.flows._worker.emitter import Emitter, identity
from tardis_client.flows._worker.loops import has_passed, via_of
from tardis_client.flows.flow import Flow
from tardis_client.protocol import Frame

log = logging.getLogger("tardis_client.flows")


def props_of(event: Event) -> Json:
    """An event's payload as properties. One that is not a JSON object becomes the property `payload`."""
    try:
        value = json.loads(event.payload.removeprefix("\ufeff")) if event.payload else {}
    except (ValueError, RecursionError):
        value = event.payload
    return properties(value if isinstance(value, dict) else {"payload": value})


async def pass_on(
    names: AppNames,
    client: Client,
    emitter: Emitter,
    event: Event,
    starts: list[Flow],
    signals: Iterable[tuple[str, str | None]],
) -> None:
    """Start a run of each of `starts`, and signal one of each of `signals`: a flow, with its key property."""
    try:
        props = props_of(event)
        via = [*checked_via(props.pop("via", [])), event.type] if is_announcement(event.type) else []
        start_via = via or (via_of(event) if starts else [])
    except ValueError as error:
        raise Reject(str(error)) from None
    # A flow that was started by its own announcements would never come to rest.
    routes = [
        ("start", flow.name, flow.document.get("key")) for flow in starts if not has_passed(names, flow.name, via)
    ]
    if event.type not in via[:-1]:  # Nor would a refusal that is a signal, and is refused.
        routes += [("signal", name, field) for name, field in signals]
    requests: dict[tuple[str, str], Frame] = {}
    faults, cause = [], identity(event)
    for kind, name, field in routes:
        try:
            key = run_key(name, _key(event, props, field, kind))
        except ValueError as error:
            faults.append(f"it cannot {kind} a run of {name!r}: {error}")
            continue
        body: Json = (
            {"props": props, "via": chain} if (chain := start_via if kind == "start" else via) else {"props": props}
        )
        if kind == "signal":
            body |= {"name": event.type, "once": cause}
        requests[kind, key] = {"type": names.own("run", kind), "payload": encode(body), "key": key}
    if faults and not requests:
        raise Reject("; ".join(faults))
    for fault in faults:
        log.warning("%r: %s", event, fault)
    await emitter.send(client, event, list(requests.values()), cause)


def _key(event: Event, props: Json, field: str | None, kind: str) -> object:
    if field in props:
        return props[field]
    if event.key is not None and (field is None or kind == "signal"):
        return event.key
    if field is None and kind == "start":
        return identity(event)
    raise ValueError(f"its payload has no {field!r}" if field else "it has no key, and the flow names no key field")
