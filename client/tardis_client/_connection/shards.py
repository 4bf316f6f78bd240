"""Which router of a list an event belongs to, from the numbers that the routers give for themselves."""

from collections.abc import Iterable, Mapping
from typing import Generic, TypeVar

from tardis_client.errors import InvalidEvent, Refused
from tardis_client.protocol import Frame, Shard, shard_of, show_shard

Router = TypeVar("Router")


def number_in(fields: Frame) -> Shard | None:
    """The shard number in a router's welcome, status or health, if it has one."""
    return Shard(fields["shard"], fields["shards"]) if fields.get("shards") else None


class Shards(Generic[Router]):
    """Finds the router of a key or an id.

    It is made from the routers that were heard from, out of the `listed`. A router's `str` is its URL.
    """

    def __init__(self, numbers: Mapping[Router, Shard | None], listed: int) -> None:
        self.fault = _fault(numbers)
        """Why no key can be placed."""
        self._routers = {number.shard: router for router, number in numbers.items() if number}
        self._count = next((number.shards for number in numbers.values() if number), 0)
        self._complete = len(numbers) == listed

    def if_known(self, router: Router) -> Router | None:
        """The router, once `router_for` can give it too."""
        if self.fault:
            raise Refused(self.fault, "bad_numbering")
        return router if router in self._routers.values() else None

    def router_for(self, pins: Iterable[str]) -> Router | None:
        """The one router of these keys and ids; None while it may be one that has not been heard from."""
        if self.fault:
            raise Refused(self.fault, "bad_numbering")
        if not self._count:
            return None
        found = {shard_of(pin, self._count): pin for pin in pins}
        shard, pin = found.popitem()
        if found:
            other, other_pin = found.popitem()
            raise InvalidEvent(
                f"{other_pin!r} belongs to shard {other} and {pin!r} to shard {shard}, and routers cannot store a "
                "batch together, all or nothing; give its events one key, or publish them one by one",
                "several_shards",
            )
        if self._complete and shard not in self._routers:
            raise Refused(
                f"{pin!r} belongs to {show_shard(Shard(shard, self._count))}, which is not in the list of routers; "
                "add its URL",
                "wrong_shard",
            )
        return self._routers.get(shard)


def _fault(numbers: Mapping[Router, Shard | None]) -> str | None:
    seen: dict[Shard, Router] = {}
    for router, number in numbers.items():
        if number is None:
            return (
                f"an event with a key, a timer or an id must always reach the same router, and {router} has no number; "
                "give every router of the list cluster.shard and cluster.shards"
            )
        for known, other in seen.items():
            if known == number:
                return f"{other} and {router} are both {show_shard(number)}; give each its own cluster.shard"
            if known.shards != number.shards:
                return (
                    f"{other} is {show_shard(known)}, but {router} is {show_shard(number)}; "
                    "give all the same cluster.shards"
                )
        seen[number] = router
    return None
