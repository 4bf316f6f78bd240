"""How a client id wants its events delivered: the options of each subscription, and those of the whole id."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from tardis.records import Json
from tardis_client.protocol.schedules import Timing


class Options(NamedTuple):
    """The options of one subscription, in which None is the default. Those of a whole id have only its two limits."""

    max_attempts: int | None = None
    rate: str | None = None
    max_in_flight: int | None = None
    max_per_group: int | None = None
    priority: int | None = None
    backoff: tuple[float, float] | None = None
    timeout: float | None = None
    batch: int | None = None
    batch_wait: float | None = None
    scope: str | None = None
    """For patterns that were declared together, the first of them. They share their limits and their batches."""
    schedule: Timing | None = None

    @property
    def has_limit(self) -> bool:
        return bool(self.rate or self.max_in_flight or self.max_per_group)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """These options with the named ones replaced. Other keys of `changes` are ignored."""
        made = self._replace(**{name: changes[name] for name in self._fields if name in changes})
        backoff = None if made.backoff is None else (made.backoff[0], made.backoff[1])
        return made._replace(backoff=backoff, batch_wait=made.batch_wait if made.batch else None)

    def as_record(self) -> Json:
        """The options that are set, as JSON holds them."""
        fields = {name: value for name, value in self._asdict().items() if value is not None}
        return fields | {"backoff": list(self.backoff)} if self.backoff else fields
