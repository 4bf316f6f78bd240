"""The models of delivery options, which a pull and a node's declaration share."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from tardis.records import Json
from tardis.web.parsing import Model
from tardis_client.protocol import MAX_CREDIT
from tardis_client.protocol.options import CHECKS, MAX_COUNT, MAX_PRIORITY
from tardis_client.protocol.schedules import check_timing

Count = Annotated[int, Field(ge=1, le=MAX_COUNT)]
Duration = float | str
"""Seconds, or text like "10m"."""


def _checked_as(name: str) -> AfterValidator:
    check: Callable[[Any], object] = CHECKS[name]
    return AfterValidator(check)


class Timing(Model):
    """When a schedule ticks: by `cron` in the zone `tz`, or else `every` so many seconds."""

    cron: str | None = None
    tz: str | None = None
    every: Duration | None = None


def _checked_timing(timing: Timing) -> Timing:
    return Timing(**check_timing(timing.model_dump(exclude_none=True)))


class ClientOptions(Model):
    """Limits for all of a client id's events. One that is left out stays as it is, and null clears it."""

    rate: Annotated[str, _checked_as("rate")] | None = Field(default=None, examples=["5/s"])
    max_in_flight: Count | None = None

    def options(self, *, named_only: bool = True) -> Json:
        names = [name for name in type(self).model_fields if name in CHECKS or name == "schedule"]
        values = {name: getattr(self, name) for name in names if name in self.model_fields_set or not named_only}
        if values.get("schedule"):
            values["schedule"] = values["schedule"].model_dump(exclude_none=True)
        return values


class SubscriptionOptions(ClientOptions):
    """The base of the models that carry a subscription's options."""

    max_attempts: Count | None = None
    max_per_group: Count | None = None
    priority: Annotated[int, Field(ge=-MAX_PRIORITY, le=MAX_PRIORITY)] | None = None
    backoff: Annotated[list[Duration], Field(min_length=2, max_length=2), _checked_as("backoff")] | None = None
    timeout: Annotated[Duration, _checked_as("timeout")] | None = None
    batch: Annotated[int, Field(ge=1, le=MAX_CREDIT)] | None = None
    batch_wait: Annotated[Duration, _checked_as("batch_wait")] | None = None
    schedule: Annotated[Timing, AfterValidator(_checked_timing)] | None = None
