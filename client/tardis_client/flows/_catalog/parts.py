"""The functions and resources that a worker has, as the catalog describes them to those who draw flows."""

import hashlib
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from tardis_client.flows._names import nearest
from tardis_client.flows._values import Json

MAX_DOC = 1000
MAX_DOCS = 64 * 1024
"""Characters for one docstring, and for all of a worker's."""


def field_of(functions: Iterable[str]) -> str:
    """Workers that have the same functions share a field. The router knows those of each running worker."""
    return "parts." + hashlib.sha256(" ".join(sorted(functions)).encode()).hexdigest()[:12]


def docs_of(callables: Mapping[str, Callable[..., Any]]) -> dict[str, str]:
    most = min(MAX_DOC, MAX_DOCS // max(1, len(callables)))
    docs = {name: inspect.getdoc(getattr(call, "func", call)) or "" for name, call in callables.items()}
    return {name: doc[:most].encode(errors="replace").decode() for name, doc in docs.items()}


def lacking(step: Json, functions: Collection[str], resources: Collection[str]) -> Iterator[str]:
    """Each function or resource that a step names and that is not among these."""
    named = [step[role] for role in ("run", "undo", "reduce") if step.get(role)]
    for kind, names, known in (("function", named, functions), ("resource", step.get("uses", ()), resources)):
        yield from (f"{kind} {name!r}{nearest(name, known)}" for name in names if name not in known)
