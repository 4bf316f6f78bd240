"""Plans: what a dry run counted, kept so that a confirmation does just that, and only once."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from tardis.core.client import ClientId
from tardis.engine.operator import Operator
from tardis.errors import Refusal
from tardis.records import Json

KEPT_FOR = 15 * 60
MAX_PLANS = 256
MAX_BLOCKS = 400_000
"""Of the seq sets of all plans: about 60 MB, or a hundred million events that lie close together."""

Job = AsyncIterator[Json]
"""Work that may take long. It yields steps that have `progress`, and last its result. A dry run's has a `plan`."""


class Plan(NamedTuple):
    """The work that a dry run described."""

    carry_out: Callable[[bool], Job]
    """Its argument says whether an unsubscribe or a removal may also discard events that came after the count."""
    blocks: int = 0
    """The size of the seq sets that it holds."""


def stale(change: str) -> Refusal:
    """The refusal of a plan whose facts no longer hold."""
    return Refusal("stale_plan", f"{change} since the count, so nothing was done; count again")


def require_subscribed(operator: Operator, client: ClientId, subscribed: set[str]) -> None:
    """Refuse a plan unless the client id still has just the subscriptions that it had at the count."""
    operator.require_present(client)
    if client.subscriptions.keys() != subscribed:
        raise stale(f"the subscriptions of {client.name!r} have changed")


class _Kept:
    """A plan and the one job that carries it out, which moves on only while some caller follows it."""

    def __init__(self, plan: Plan, owner: object, expiry: asyncio.TimerHandle) -> None:
        self.plan, self.owner, self.expiry = plan, owner, expiry
        self._job: Job | None = None
        self._step: asyncio.Future[Json] | None = None

    async def follow(self, discard_new: bool) -> Job:
        """Yield the job's steps from where it stands. If it has ended, that is its result or its refusal again."""
        job = self._job = self._job or self.plan.carry_out(discard_new)
        while True:
            if self._step is None or _is_progress(self._step):
                self._step = asyncio.ensure_future(anext(job))
                # If the caller has hung up, asyncio would log a refusal as an error that nobody saw.
                self._step.add_done_callback(lambda step: step.cancelled() or step.exception())
            # A caller that hangs up must not end the job in the middle of a step: it could never be taken up again.
            yield (step := await asyncio.shield(self._step))
            if "progress" not in step:
                return


def _is_progress(step: asyncio.Future[Json]) -> bool:
    return step.done() and not step.exception() and "progress" in step.result()


class Plans:
    """The plans that await a confirmation or have had one. They are in memory only, so a restart refuses them all."""

    def __init__(self) -> None:
        self._kept: dict[str, _Kept] = {}

    def keep(self, plan: Plan, owner: object) -> str:
        """Returns the name by which `owner` can confirm the plan. The oldest plans make room for it."""
        while self._kept and (
            len(self._kept) >= MAX_PLANS
            or sum(kept.plan.blocks for kept in self._kept.values()) + plan.blocks > MAX_BLOCKS
        ):
            self._forget(next(iter(self._kept)))
        name = secrets.token_hex(16)
        self._kept[name] = _Kept(plan, owner, asyncio.get_running_loop().call_later(KEPT_FOR, self._forget, name))
        return name

    def confirm(self, name: str, owner: object, *, discard_new: bool) -> Job:
        """Carry a plan out. A second confirmation joins the first, takes up what it left, or gets its result."""
        kept = self._kept.get(name)
        if kept is None or kept.owner != owner:
            raise Refusal(
                "stale_plan",
                "the router does not know this plan: it is too old, or was counted before a restart or with another "
                "token; if it was confirmed before, it may have been carried out",
            )
        return kept.follow(discard_new)

    def _forget(self, name: str) -> None:
        self._kept.pop(name).expiry.cancel()
