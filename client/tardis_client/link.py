"""A node's dealings with one router of its list."""

import asyncio
import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tardis_client.broadcasts import Broadcasts
from tardis_client.channel import Lost, Party, Request
from tardis_client.connector import Connector
from tardis_client.consumer import Consumer
from tardis_client.endpoint import Endpoint
from tardis_client.errors import CannotConnect
from tardis_client.handlers import Registry
from tardis_client.protocol import MAX_ROUTERS, ROUTER_URL, VERSION, Frame
from tardis_client.publisher import Publisher
from tardis_client.readers import Readers

log = logging.getLogger("tardis_client")

BACK_WITHIN = 1.0
"""A broken connection gets this long to return before its publishes go elsewhere, which can store one twice."""


@dataclass
class Common:
    """What the links of one node share."""

    hello: Frame
    endpoints: Callable[[], list[Endpoint]]
    registry: Registry
    consumer: Consumer
    broadcasts: Broadcasts
    publisher: Publisher
    readers: Readers
    work: asyncio.Event
    changed: Callable[[], None]
    """Called when a link has come, gone, or become ready."""
    links: list["Link"] = field(default_factory=list)
    roll_called: bool = False
    """Whether every router has had its chance to answer. Nothing is declared or placed before that."""
    handling: bool = False
    closing: bool = False


class Link:
    """It is itself a party to the connection: it declares the subscriptions, and says goodbye."""

    def __init__(self, common: Common, position: int, routers: Sequence[Endpoint]) -> None:
        self.url = str(routers[position])
        self.up = False
        """Whether the router is connected and answers."""
        self.tried = False
        self.ready = False
        """Whether it is connected and has stored the subscriptions."""
        self.has_left = False
        self._common = common
        self._position = position
        self._lane = common.publisher.add_lane(self.url, self.trouble)
        reader = common.readers.add(self._lane, self.trouble)
        self._source = common.consumer.add_source(reader)
        others = [str(url) for other in routers if other is not routers[position] for url in other.urls]
        shown = [url for url in others if re.fullmatch(ROUTER_URL, url)][:MAX_ROUTERS]
        self._list = {"routers": shown} if others else {}
        parties: list[Party] = [self, self._source, reader, self._lane]
        self.connector = Connector(
            self._endpoint, self._hello, parties, self._on_push, self._on_answering, common.work, in_list=bool(others)
        )
        self._life: str | None = None
        self._since: dict[str, str] = {}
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
        """The node is listening at the others, so it misses whatever this router broadcasts meanwhile."""
        self._missed_some = self._listening = self._common.handling and bool(self._broadcast_types())

    def ping(self) -> asyncio.Event:
        self._pings.append(asyncio.Event())
        return self._pings[-1]

    def leave(self) -> None:
        self._goodbye_due = True

    def connected(self, welcome: Frame) -> None:
        self._life, self._since = welcome["router"], welcome.get("since", {})
        for other in self._common.links:
            if other is not self and other._life == self._life:
                raise CannotConnect(f"{other.url} and {self.url} are the same router; list it once", "bad_url")
        if not self._reconnect_due:
            self._declare_due, self.ready = self._common.handling, not self._common.handling

    def disconnected(self) -> None:
        self._missed_some = self._listening
        self._reconnect_due = self.ready = False

    def next_request(self) -> Request | None:
        if self._reconnect_due:
            raise Lost("its address may have changed")
        if self._pings:
            answered = self._pings.pop()
            return {"op": "ping"}, lambda _: answered.set()
        if self._declare_due and self._common.roll_called:
            self._declare_due = False
            return self._declaration()
        if self._goodbye_due:
            self._goodbye_due, self.connector.ending = False, True
            return {"op": "goodbye", "confirm": self._lane.confirmation()}, self._on_goodbye
        return None

    def _broadcast_types(self) -> list[str]:
        return list(self._common.registry.broadcast.declarations)

    def _subscription(self, declared: Frame) -> Frame:
        """A router that lacks it catches up from the time that the others hold for it."""
        pattern = declared["type"]
        held = [link._since[pattern] for link in self._common.links if pattern in link._since]
        return declared | {"since": min(held)} if held else declared

    def _declaration(self) -> Request:
        self._declarations += 1
        common, number, again = self._common, self._declarations, self._declared_before
        frame = {
            "op": "declare",
            "subscriptions": list(map(self._subscription, common.registry.lasting.declarations.values())),
            "broadcasts": self._broadcast_types(),
            "again": again,
        }

        def answered(reply: Frame) -> None:
            if error := reply.get("error"):
                if error["code"] != "unavailable":
                    raise CannotConnect(f"the router refused to subscribe: {error['message']}", error["code"])
                return
            self._since = reply.get("since", {})
            if self._missed_some and not common.closing:
                common.broadcasts.missed()
            self._listening, self._missed_some = bool(frame["broadcasts"]), False
            if not again and reply["undeclared"] and frame["subscriptions"]:
                log.warning(
                    "%r also subscribes to %r, which no live node handles; those events pile up until one does, "
                    "or until `tardis unsubscribe`",
                    common.hello["client"],
                    reply["undeclared"],
                )
            if number == self._declarations and not self._declare_due:
                self._declared_before = self.ready = True
                common.changed()

        return frame, answered

    def _on_goodbye(self, reply: Frame) -> None:
        self.has_left = True

    def _endpoint(self) -> Endpoint:
        routers = self._common.endpoints()
        if len(routers) != len(self._common.links):
            raise CannotConnect("TARDIS_URL now names another number of routers; open the client again", "bad_url")
        return routers[self._position]

    def _hello(self) -> Frame:
        return {
            "op": "hello",
            "version": VERSION,
            **self._common.hello,
            **self._list,
            "holding": self._source.holding(),
        }

    def _on_push(self, frame: Frame) -> None:
        if frame["op"] == "events":
            self._common.consumer.receive(frame["events"], self._source)
        elif frame["op"] == "broadcast" and not self._common.closing:
            self._common.broadcasts.receive(frame)

    def _on_answering(self, answering: bool) -> None:
        if self.tried and answering == self.up:
            return
        if self._patience:
            self._patience.cancel()
        # One that is connected and silent has had its time already.
        self._lane.overdue = not answering and self.connector.connected
        if not answering and not self._lane.overdue:
            self._patience = asyncio.get_running_loop().call_later(BACK_WITHIN, self._give_up)
        self.tried = True
        self.up = self._source.up = self._lane.up = answering
        self._common.changed()

    def _give_up(self) -> None:
        self._lane.overdue = True
        self._common.changed()
