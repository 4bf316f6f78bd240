"""Wording that the router's messages and the commands share."""


def some(count: int, noun: str) -> str:
    """A count with its noun, as in "1 event" and "2,000 events"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
