"""The client ids, event types and keys under which an app's flows use the router."""

import re
from dataclasses import dataclass

from tardis_client.protocol import check_name

CATALOG_KEY = "catalog"
MAX_KEY = 200
OWN = "flows."
"""How the types begin that are the engine's own business, in any app. No flow takes those."""

_NAME = re.compile(r"[A-Za-z0-9_-]{1,48}")
_FUNCTION = re.compile(r"[A-Za-z0-9_.-]{1,64}@[A-Za-z0-9_.-]{1,32}")


def simple_name(name: object) -> str:
    """These become parts of types and patterns, so they hold no dot or star."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(f"{name!r:.60} is not a name; use 1 to 48 letters, digits, _ and -")
    return name


def function_name(name: object) -> str:
    if not isinstance(name, str) or not _FUNCTION.fullmatch(name):
        raise ValueError(f"{name!r:.60} is not a function's name and version, like 'charge@1'")
    return name


def business_key(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise ValueError(f"a key is text or a whole number, not {value!r:.60}")
    if len(key := check_name("the key", str(value))) > MAX_KEY:
        raise ValueError(f"the key has {len(key)} characters; the limit is {MAX_KEY}")
    return key


def outside_type(pattern: str) -> str:
    if pattern.startswith(OWN):
        raise ValueError(
            f"{pattern!r} begins with {OWN!r}, which is the engine's own; runs tell of themselves in 'flow.*'"
        )
    return pattern


def is_announcement(event_type: str) -> bool:
    return event_type.startswith("flow.") and event_type.count(".") >= 3


def run_key(flow: str, key: object) -> str:
    return f"{flow}:{business_key(key)}"


@dataclass(frozen=True)
class Names:
    app: str

    def own(self, *parts: str) -> str:
        """A client id, or the type of an event that is the engine's own business."""
        return OWN + ".".join((self.app, *parts))

    def public(self, *parts: str) -> str:
        return ".".join(("flow", self.app, *parts))
