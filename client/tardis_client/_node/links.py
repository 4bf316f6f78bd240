"""A node's links to its routers: who it says it is, what it subscribes to, and which routers are up."""

import asyncio
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tardis_client._connection.channel import Lost, Request, Requester
from tardis_client._connection.clock import RouterClock
from tardis_client._connection.connector import Connector, together
from tardis_client._connection.endpoint import Endpoint
from tardis_client._consume.broadcasts import Broadcasts
from tardis_client._consume.handlers import Registry
from tardis_client._consume.pool import HandlerPool
from tardis_client._node.readers import StateReaders
from tardis_client._publish.publisher import Publisher
from tardis_client.errors import CannotConnect
from tardis_client.protocol import MAX_ROUTERS, ROUTER_URL, VERSION, Frame

log = logging.getLogger("tardis_client")

BACK_WITHIN = 1.0
"""A broken connection gets this long to return before its publishes go elsewhere, which can store one twice."""
DISCOVER_WITHIN = 1.0
"""How long after the first router has answered the node waits for those that neither answer nor refuse."""


@dataclass(frozen=True)
class NodeParts:
    """The parts of a node that are the same for every router. A link carries their frames."""

    identity: Frame
    """The node's names, as its hello gives them."""
    endpoints: Callable[[], list[Endpoint]]
    registry: Registry
    pool: HandlerPool
    broadcasts: Broadcasts
    publisher: Publisher
    readers: StateReaders
    work: asyncio.Event
    """Set whenever a part may have something to send."""


class RouterLinks:
    """A node's links to all the routers of its list, and what follows from them together, such as being ready."""

    def __init__(self, parts: NodeParts) -> None:
        self.ready = asyncio.Event()
        """Set while a router has stored the node's subscriptions, and so have all that are up."""
        self.discovered = False
        """Whether every router has had its chance to answer. Nothing is declared or published before that."""
        self.handling = False
        self.closing = False
        self._parts = parts
        self._links: list[RouterLink] = []
        self._discovery: asyncio.TimerHandle | None = None

    def __iter__(self) -> Iterator["RouterLink"]:
        return iter(self._links)

    def __len__(self) -> int:
        return len(self._links)

    def open(self) -> None:
        """Read the list of routers, and make a link for each."""
        routers = self._parts.endpoints()
        self._links = [RouterLink(self._parts, self, position, routers) for position in range(len(routers))]
        self.changed()

    async def stay_connected(self) -> None:
        await together(link.connector.run() for link in self._links)

    def trouble(self) -> str | None:
        """Why some routers cannot be reached now, if any cannot."""
        return "; ".join(filter(None, map(RouterLink.trouble, self._links))) or None

    def start_handling(self) -> None:
        self.handling = True
        self.declare()

    def start_closing(self) -> None:
        self.closing = True

    def declare(self) -> None:
        """Send every router the subscriptions anew, if handlers are running."""
        if self.handling:
            for link in self._links:
                link.declare()
            self.changed()

    def reconnect(self) -> None:
        for link in self._links:
            link.reconnect()
        self.changed()

    def changed(self) -> None:
        """Act on a link that has come, gone, or become ready."""
        links, up = self._links, [link for link in self._links if link.up]
        if not self.discovered:
            # Only the others can tell from when a subscription counts, or that two routers share a number.
            if len(links) == 1 or (up and all(link.tried for link in links)):
                self._end_discovery()
            elif up and self._discovery is None:
                self._discovery = asyncio.get_running_loop().call_later(DISCOVER_WITHIN, self._end_discovery)
            return
        self._parts.publisher.routers_changed()
        self._parts.readers.routers_changed()
        self._parts.work.set()
        if any(link.ready for link in links) and all(link.ready for link in up):
            for link in links:
                if not link.connector.connected:
                    link.went_without()
            self.ready.set()
        else:
            self.ready.clear()

    def _end_discovery(self) -> None:
        self.discovered = True
        self.changed()


class RouterLink:
    """A node's dealings with one router, over any number of connections.

    It joins the router's publish queue, leases and state reader to a connector, and passes on the events that arrive.
    Its own requests declare the subscriptions and say goodbye.
    """

    def __init__(self, parts: NodeParts, links: RouterLinks, position: int, routers: Sequence[Endpoint]) -> None:
        self.url = str(routers[position])
        self.up = False
        """Whether the router is connected and answers."""
        self.tried = False
        self.ready = False
        """Whether it is connected and has stored the subscriptions."""
        self.has_left = False
        self.router_id: str | None = None
        """What the router called itself in its last welcome."""
        self.since: dict[str, str] = {}
        """For each subscription, the time from which the router says that it counts."""
        self._parts = parts
        self._links = links
        self._position = position
        self._publishes = parts.publisher.add_queue(self.url, self.trouble)
        reader = parts.readers.add(self._publishes, self.trouble)
        self._clock = RouterClock()
        self._leases = parts.pool.add_router(reader, self._clock)
        self._batch: list[Frame] = []  # the events so far of the batch that is arriving
        others = [str(url) for other in routers if other is not routers[position] for url in other.urls]
        shown = [url for url in others if re.fullmatch(ROUTER_URL, url)][:MAX_ROUTERS]
        self._list = {"routers": shown} if others else {}
        requesters: list[Requester] = [self, self._leases, reader, self._publishes]
        self.connector = Connector(
            self._endpoint,
            self._hello,
            requesters,
            self._on_push,
            self._on_answering,
            parts.work,
            self._clock,
            in_list=bool(others),
        )
        self._declare_due = self._declared_before = False
        self._listening = self._missed_some = False
        self._declarations = 0
        self._reconnect_due = self._goodbye_due = False
        self._pings: list[asyncio.Event] = []
        self._patience: asyncio.TimerHandle | None = None

    def trouble(self) -> str | None:
        if not self.connector.connected:
            return self.connector.trouble
        return None if self.up else f"the router at {self.url} does not answer"

    def reconnect(self) -> None:
        self._reconnect_due, self.ready = True, False

    def declare(self) -> None:
        self._declare_due, self._declared_before, self.ready = True, False, False

    def went_without(self) -> None:
        """Note that the node is ready without this router, and so misses what it broadcasts meanwhile."""
        self._missed_some = self._listening = self._links.handling and bool(self._broadcast_types())

    def ping(self) -> asyncio.Event:
        self._pings.append(asyncio.Event())
        return self._pings[-1]

    def leave(self) -> None:
        self._goodbye_due = True

    def connected(self, welcome: Frame) -> None:
        self.router_id, self.since = welcome["router"], welcome.get("since", {})
        for other in self._links:
            if other is not self and other.router_id == self.router_id:
                raise CannotConnect(f"{other.url} and {self.url} are the same router; list it once", "bad_url")
        if not self._reconnect_due:
            self._declare_due, self.ready = self._links.handling, not self._links.handling

    def disconnected(self) -> None:
        self._missed_some = self._listening
        self._reconnect_due = self.ready = False
        self._batch = []

    def next_request(self) -> Request | None:
        if self._reconnect_due:
            raise Lost("its address may have changed")
        if self._pings:
            answered = self._pings.pop()
            return {"op": "ping"}, lambda _: answered.set()
        if self._declare_due and self._links.discovered:
            self._declare_due = False
            return self._declaration()
        if self._goodbye_due:
            self._goodbye_due = False
            self.connector.expect_end()
            return {"op": "goodbye", "confirm": self._publishes.confirmation()}, self._on_goodbye
        return None

    def _broadcast_types(self) -> list[str]:
        return list(self._parts.registry.broadcast.declarations)

    def _subscription(self, declared: Frame) -> Frame:
        """A subscription with the `since` that the routers hold for it, from which one that lacks it catches up."""
        pattern = declared["type"]
        held = [link.since[pattern] for link in self._links if pattern in link.since]
        return declared | {"since": min(held)} if held else declared

    def _declaration(self) -> Request:
        self._declarations += 1
        parts, number, again = self._parts, self._declarations, self._declared_before
        frame = {
            "op": "declare",
            "subscriptions": list(map(self._subscription, parts.registry.lasting.declarations.values())),
            "broadcasts": self._broadcast_types(),
            "again": again,
            "limits": parts.registry.limits,
            "named_only": parts.registry.named_only,
            "slots": parts.pool.concurrency,
        }

        def answered(reply: Frame) -> None:
            if error := reply.get("error"):
                if error["code"] != "unavailable":
                    raise CannotConnect(f"the router refused to subscribe: {error['message']}", error["code"])
                return
            self.since = reply.get("since", {})
            if self._missed_some and not self._links.closing:
                parts.broadcasts.missed()
            self._listening, self._missed_some = bool(frame["broadcasts"]), False
            if not again and reply["undeclared"] and frame["subscriptions"] and parts.registry.warns_of_undeclared:
                log.warning(
                    "%r also subscribes to %r, which no live node handles; those events pile up until one does, "
                    "or until `tardis unsubscribe`",
                    parts.identity["client"],
                    reply["undeclared"],
                )
            if number == self._declarations and not self._declare_due:
                self._declared_before = self.ready = True
                self._links.changed()

        return frame, answered

    def _on_goodbye(self, reply: Frame) -> None:
        self.has_left = True

    def _endpoint(self) -> Endpoint:
        routers = self._parts.endpoints()
        if len(routers) != len(self._links):
            raise CannotConnect("TARDIS_URL now names another number of routers; open the client again", "bad_url")
        return routers[self._position]

    def _hello(self) -> Frame:
        return {
            "op": "hello",
            "version": VERSION,
            **self._parts.identity,
            **self._list,
            **({"or_own": True} if self._parts.registry.takes_own_id else {}),
            "holding": self._leases.holding(),
        }

    def _on_push(self, frame: Frame) -> None:
        if frame["op"] == "events":
            self._parts.pool.receive(frame["events"], self._leases, frame["clock"])
        elif frame["op"] == "batch" and frame["events"]:
            self._batch += frame["events"]
        elif frame["op"] == "batch" and self._batch:
            events, self._batch = self._batch, []
            self._parts.pool.receive([self._leases.batches.join(events)], self._leases, frame["clock"])
        elif frame["op"] == "broadcast" and not self._links.closing:
            self._parts.broadcasts.receive(frame, self._clock)

    def _on_answering(self, answering: bool) -> None:
        if self.tried and answering == self.up:
            return
        if self._patience:
            self._patience.cancel()
        # One that is connected and silent has had its time already.
        overdue = not answering and self.connector.connected
        if not answering and not overdue:
            self._patience = asyncio.get_running_loop().call_later(BACK_WITHIN, self._give_up)
        self.tried = True
        self.up = answering
        self._leases.set_answering(answering)
        self._publishes.set_answering(answering, overdue=overdue)
        self._links.changed()

    def _give_up(self) -> None:
        self._publishes.set_answering(False, overdue=True)
        self._links.changed()
