"""Reading durations and rates as people write them."""

import re
from datetime import timedelta
from functools import lru_cache

from tardis_client.protocol import MAX_DELAY, Invalid

MAX_RATE = 100_000
"""Starts a second."""

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"[0-9]{1,20}(?:\.[0-9]{1,20})?"
_DURATION = re.compile(rf"\s*({_NUMBER})\s*(ms|s|m|h|d|)\s*", re.IGNORECASE | re.ASCII)
_RATE = re.compile(rf" *({_NUMBER}) */ *({_NUMBER})? *([smhd]) *", re.IGNORECASE | re.ASCII)


def parse_duration(value: object) -> float:
    """The seconds in a number, a `timedelta` or text like "10m"."""
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    if isinstance(value, str) and (found := _DURATION.fullmatch(value)):
        return float(found[1]) * _SECONDS[found[2].lower()]
    raise Invalid(f'{value!r:.60} is not a duration; give seconds, or text like "500ms", "30s", "10m", "2h", "7d"')


def check_duration(what: str, value: object, least: float = 0.001, most: float = MAX_DELAY) -> float:
    """`parse_duration` for a named value that has bounds."""
    try:
        seconds = parse_duration(value)
    except Invalid as error:
        raise Invalid(f"{what}: {error}") from None
    if not least <= seconds <= most:
        raise Invalid(f"{what} must be from {show_duration(least)} to {show_duration(most)}, not {value!r:.60}")
    return float(seconds)


def show_duration(seconds: float) -> str:
    """Seconds as text that `parse_duration` reads, in the largest unit that leaves a whole number."""
    for unit in ("d", "h", "m"):
        if seconds and seconds % _SECONDS[unit] == 0:
            return f"{seconds / _SECONDS[unit]:.0f}{unit}"
    return f"{seconds * 1000:g}ms" if 0 < seconds < 1 else f"{seconds:.10g}s"


def check_rate(rate: object) -> str:
    """The rate in its usual spelling, such as "5/s" or "300/15m"."""
    found = _RATE.fullmatch(rate) if isinstance(rate, str) and len(rate) <= 64 else None
    if found is None:
        raise Invalid(f'rate must be text like "5/s", "100/m", "1000/h" or "300/15m", not {rate!r:.60}')
    text = f"{found[1]}/{found[2] or ''}{found[3].lower()}"
    if not float(found[1]) or not 1 / MAX_RATE <= interval_of(text) <= MAX_DELAY:
        raise Invalid(f"rate must be above 0 and at most {MAX_RATE}/s, not {rate!r}; to stop deliveries, pause them")
    return text


@lru_cache(maxsize=256)
def interval_of(rate: str) -> float:
    """The seconds between two starts, for a rate that `check_rate` gave."""
    count, _, period = rate.partition("/")
    return parse_duration(period if len(period) > 1 else f"1{period}") / float(count)
