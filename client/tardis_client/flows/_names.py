"""The names that flows use: checks of those a user gives, and an app's client ids, event types and keys."""

import difflib
import heapq
import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

from tardis_client.protocol import check_name

CATALOG_KEY = "catalog"
MAX_KEY = 200
MOST_COMPARED = 12
OWN = "flows."
"""How the types begin that are the engine's own business, in any app. No flow takes those."""

_NAME = re.compile(r"[A-Za-z0-9_-]{1,48}")
_FUNCTION = re.compile(r"[A-Za-z0-9_.-]{1,64}@[A-Za-z0-9_.-]{1,32}")


def simple_name(name: object) -> str:
    """Check the name of an app, flow or step. It becomes part of types and patterns, so it holds no dot or star."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(f"{name!r:.60} is not a name; use 1 to 48 letters, digits, _ and -")
    return name


def function_name(name: object) -> str:
    if not isinstance(name, str) or not _FUNCTION.fullmatch(name):
        raise ValueError(f"{name!r:.60} is not a function's name and version, like 'charge@1'")
    return name


def business_key(value: object) -> str:
    """Check the key by which the user knows a run, and return it as text."""
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError(f"a key is text or a whole number, not {value!r:.60}")
    if len(key := check_name("the key", str(value))) > MAX_KEY:
        raise ValueError(f"the key has {len(key)} characters; the limit is {MAX_KEY}")
    return key


def outside_type(pattern: str) -> str:
    """Check that a type or pattern that a flow listens to is not one of the engine's own."""
    if pattern.startswith(OWN):
        raise ValueError(
            f"{pattern!r} begins with {OWN!r}, which is the engine's own; runs tell of themselves in 'flow.*'"
        )
    return pattern


def is_announcement(event_type: str) -> bool:
    """Whether this is the type of a `flow.*` event, in which a run tells what it did."""
    return event_type.startswith("flow.") and event_type.count(".") >= 3


def run_key(flow: str, key: object) -> str:
    """The key of a run's events and state in the router."""
    return f"{flow}:{business_key(key)}"


@dataclass(frozen=True)
class AppNames:
    """Makes the client ids and event types of one app."""

    app: str

    def own(self, *parts: str) -> str:
        """A client id, or the type of an event that is the engine's own business."""
        return OWN + ".".join((self.app, *parts))

    def intake(self, flow: str) -> str:
        """The client id that takes the `on` events and the signals of a drawn flow."""
        return self.own(f"{flow}:on")

    def public(self, *parts: str) -> str:
        """The type of an announcement, to which anyone may subscribe."""
        return ".".join(("flow", self.app, *parts))


def nearest(name: object, known: Iterable[str]) -> str:
    """A "did you mean" for the end of an error message, or nothing if no known name is close."""
    given = str(name)[:64]
    pairs = set(pairwise(given))
    # The full comparison is slow, so it gets only the names that share the most pairs of letters.
    likely = heapq.nsmallest(MOST_COMPARED, known, key=lambda each: len(pairs.symmetric_difference(pairwise(each))))
    close = difflib.get_close_matches(given, likely, 1)
    return f"; did you mean {close[0]!r}?" if close else ""
