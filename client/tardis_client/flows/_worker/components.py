"""Running a flow of mode "stream": each component is a client id, each edge a subscription, each hop a commit."""

from tardis_client import Client, Event, Reject
from tardis_client.flows._document.schema import END
from tardis_client.flows._names import OWN, AppNames, business_key
from tardis_client.flows._values import Json, decode, encode, properties
from tardis_client.flows._worker.emitter import Emitter, digest, identity
from tardis_client.flows._worker.functions import WorkerFunctions
from tardis_client.flows._worker.intake import props_of
from tardis_client.flows._worker.loops import stop_loop, via_of, with_via
from tardis_client.flows.context import Context, Outcome
from tardis_client.flows.flow import Flow
from tardis_client.protocol import Frame, matches


class Component:
    """One step of a stream, which calls its function for each input and sends the outputs along its edges.

    Its failures are the router's to retry, as for any handler.
    """

    def __init__(
        self, names: AppNames, client: Client, flow: Flow, name: str, functions: WorkerFunctions, emitter: Emitter
    ) -> None:
        self._names = names
        self._client = client
        self._flow = flow
        self._name = name
        self._step = flow.steps[name]
        self._functions = functions
        self._emitter = emitter
        self._fixed = encode([flow.document.get("props", {}), self._step.get("props", {})])
        self._keyed = names.own("keyed", flow.name, name)
        self._edges = names.own("edge", flow.name, "*", name)

    async def handle(self, event: Event) -> None:
        is_outside = not event.type.startswith(OWN)
        if not (is_outside or event.type == self._keyed or matches(self._edges, event.type)):
            return  # A wide `on` also matches the engine's events, the edges to other components included.
        step, cause = self._step, digest(self._client.id, identity(event))
        try:
            props, via = props_of(event), via_of(event)
            key = self._key_for(self._name, props, event)
        except ValueError as error:
            raise Reject(str(error)) from None
        if is_outside:
            stop_loop(self._names, self._flow.name, via, event)
        if key != event.key:
            moved = {"type": self._keyed, "payload": event.payload, "key": key}
            await self._emitter.send(self._client, event, with_via([moved], via), cause)
            return
        base, own = decode(self._fixed)
        context = Context(self._flow.name, key, self._name, base | props, own, cause, event.attempt, event=event)
        value = await self._functions.call(step["run"], context, step.get("uses", ()), step.get("timeout"))
        try:
            outputs = value if isinstance(value, list) else [] if value is None else [value]
            hops = [hop for output in outputs for hop in self._hops(output, event)]
        except ValueError as error:
            raise Reject(f"{step['run']}: {error}") from None
        published = with_via(context.published, [*via, self._names.public(self._flow.name, "component", self._name)])
        await self._emitter.send(self._client, event, [*with_via(hops, via), *published], cause)

    def _hops(self, output: object, event: Event) -> list[Frame]:
        targets = self._step.get("next", [])
        if isinstance(output, Outcome):
            if output.name not in self._step.get("outcomes", ()):
                raise ValueError(f"it chose the outcome {output.name!r:.60}, which {self._name!r} does not have")
            targets, output = self._step["outcomes"][output.name], output.props
        props, hops = properties(output), []
        for target in targets:
            if target != END:
                key = self._key_for(target, props, event)
                if key != event.key and not self._emitter.one_router:
                    key = event.key  # The hop stays in the commit, and the target moves the event to its shard.
                edge = self._names.own("edge", self._flow.name, self._name, target)
                hops.append({"type": edge, "payload": encode(props), "key": key})
        return hops

    def _key_for(self, component: str, props: Json, event: Event) -> str | None:
        field = self._flow.steps[component].get("key")
        if field is None:
            return event.key
        if field not in props:
            raise ValueError(f"{component!r} is keyed by {field!r}, which the event lacks")
        return business_key(props[field])
