"""Batches on this node. The pool handles one as it does a single event, under the lease of its first event."""

from collections.abc import Iterable
from typing import NoReturn

from tardis_client.errors import InvalidCommit
from tardis_client.events import Event
from tardis_client.protocol import Frame
from tardis_client.protocol.commits import NO_COMMIT_IN_BATCH


class Batch(Event):
    """The events for one call of a batch handler. It is made from what `BatchLeases.join` gives."""

    __slots__ = ("_events",)

    def __init__(self, fields: Frame) -> None:
        super().__init__(fields)
        self._events = [Event(each, _refuse_commit) for each in fields["batch"]]
        self.id = self._events[0].id

    @property
    def batch(self) -> list[Event]:
        return self._events

    def __len__(self) -> int:
        return len(self._fields["batch"])

    def __repr__(self) -> str:
        return repr(Event(self._fields["batch"][0])) if len(self) == 1 else f"a batch of {len(self)} {self.type!r}"


def _refuse_commit(_: Frame) -> NoReturn:
    raise InvalidCommit(NO_COMMIT_IN_BATCH, "invalid")


class BatchLeases:
    """For each batch that a node holds from one router, the leases that its first one stands for."""

    def __init__(self) -> None:
        self._leases: dict[str, list[str]] = {}

    def join(self, events: list[Frame]) -> Frame:
        """The fields of a `Batch`. Its id is its lease, so no other batch is ever taken for the same."""
        lease = events[0]["lease"]
        self._leases[lease] = [event["lease"] for event in events]
        fields: Frame = events[0] | {"id": lease, "headers": {}, "batch": events, "limited": True}
        if times := [event["start_by"] for event in events if "start_by" in event]:
            fields["start_by"] = min(times)
        if waits := [event["start_within"] for event in events if "start_within" in event]:
            fields["start_within"] = min(waits)
        return fields

    def all_of(self, leases: list[str]) -> list[str]:
        """These leases, with those that they stand for."""
        return [each for lease in leases for each in self._leases.get(lease, (lease,))] if self._leases else leases

    def end(self, leases: list[str]) -> list[str]:
        """`all_of`, for leases that are being reported on."""
        return [each for lease in leases for each in self._leases.pop(lease, (lease,))] if self._leases else leases

    def keep_only(self, leases: Iterable[str]) -> None:
        self._leases = {lease: self._leases[lease] for lease in leases if lease in self._leases}
