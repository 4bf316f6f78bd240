"""A flow: built in Python or loaded from a file, checked once, and never changed after that."""

import hashlib
import json
import os
import sys
import tomllib
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from tardis_client.flows import _builtin
from tardis_client.flows._document import graph
from tardis_client.flows._document.schema import normalise
from tardis_client.flows._names import business_key
from tardis_client.flows._values import MAX_DOCUMENT, Json, plain
from tardis_client.flows.errors import FlowError
from tardis_client.protocol import over_limit

Duration = float | str | timedelta

MAX_FILE = 1024 * 1024


class Flow:
    """The definition of a process: its steps, and the edges between them.

    Reading `document` or `revision`, as `App.add` does, checks the flow. From then on it takes no more steps.
    """

    def __init__(
        self,
        name: str,
        *,
        start: str,
        on: str | None = None,
        key: str | None = None,
        mode: str = "run",
        strict: bool | None = None,
        props: Mapping[str, Any] | None = None,
        keep: Duration | None = None,
        description: str | None = None,
    ) -> None:
        self.name = name
        self.source: str = f"{sys._getframe(1).f_code.co_filename}: flow {name!r}"
        self._given: Any = {"name": name, "start": start, "on": on, "key": key, "mode": mode, "strict": strict}
        self._given |= {"props": props, "keep": keep, "description": description, "steps": {}}

    @classmethod
    def parse(cls, document: object, source: str = "") -> Self:
        flow = cls("", start="")
        flow._given, flow.source = document, source
        flow.name = flow.document["name"]
        return flow

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        file = Path(path)
        try:
            if file.suffix.lower() not in (".toml", ".json"):
                raise ValueError("a flow's file must be named .toml or .json")
            if (size := file.stat().st_size) > MAX_FILE:
                raise over_limit("the file", size, MAX_FILE)
            document = read_text(file.read_text(encoding="utf-8"), is_toml=file.suffix.lower() == ".toml")
        except OSError as error:
            raise FlowError(str(path), [f"cannot read it: {error.strerror}"]) from None
        except UnicodeDecodeError:
            raise FlowError(str(path), ["it is not UTF-8; save it in that encoding"]) from None
        except ValueError as error:
            raise FlowError(str(path), [str(error)]) from None
        return cls.parse(document, str(path))

    def step(self, name: str, *, run: str, next: str | Sequence[str] | None = None, **members: Any) -> Self:
        """A task or, in a stream, a component. `members` are those of its kind in a document."""
        return self._add(name, run=run, next=next, **members)

    def map(self, name: str, *, over: str, run: str, next: str | None = None, **members: Any) -> Self:
        return self._add(name, kind="map", over=over, run=run, next=next, **members)

    def wait(
        self,
        name: str,
        *,
        signals: Mapping[str, str | None] | None = None,
        timeout: Duration | None = None,
        on_timeout: str | None = None,
    ) -> Self:
        return self._add(name, kind="wait", signals=signals, timeout=timeout, on_timeout=on_timeout)

    def fork(self, name: str, *, branches: Sequence[str], join: str | None = None) -> Self:
        return self._add(name, kind="fork", branches=branches, join=join)

    def join(self, name: str, *, next: str | None = None, need: int | None = None) -> Self:
        return self._add(name, kind="join", next=next, need=need)

    def transaction(self, name: str, *, start: str, next: str | None = None, on_failure: str | None = None) -> Self:
        return self._add(name, kind="transaction", start=start, next=next, on_failure=on_failure)

    @cached_property
    def document(self) -> Json:
        """The stored form. Do not change it."""
        problems: list[str] = []
        document = normalise(self._given, problems)
        if problems := problems or [*graph.faults(document), *_builtin.faults(document)]:
            raise FlowError(self.source, problems)
        try:
            checked: Json = plain("the flow", document, MAX_DOCUMENT)
        except ValueError as error:
            raise FlowError(self.source, [str(error)]) from None
        return checked

    @cached_property
    def revision(self) -> str:
        text = json.dumps(self.document, sort_keys=True, separators=(",", ":"))
        return hashlib.sha256(text.encode()).hexdigest()[:12]

    @cached_property
    def steps(self) -> dict[str, Json]:
        steps: dict[str, Json] = self.document["steps"]
        return steps

    @cached_property
    def signals(self) -> frozenset[str]:
        return frozenset(name for step in self.steps.values() for name in step.get("signals", ()))

    @property
    def functions(self) -> set[str]:
        """Every function that the document names."""
        return {step[role] for step in self.steps.values() for role in ("run", "undo", "reduce") if role in step}

    @property
    def is_stream(self) -> bool:
        return bool(self.document["mode"] == "stream")

    def key_for(self, props: Json, given: object, otherwise: str) -> str:
        """The key of a run that starts with these properties, to which the flow's key property is added if need be."""
        if self.is_stream:
            raise ValueError(f"{self.name!r} is a stream, which has no runs; publish {self.document['on']!r}")
        if (field := self.document.get("key")) is None:
            return business_key(otherwise if given is None else given)
        if given is None and field not in props:
            raise ValueError(f"a run of {self.name!r} is named by the property {field!r}; give that, or a key")
        key = props.setdefault(field, given)
        return business_key(key if given is None else given)

    def __repr__(self) -> str:
        return f"Flow({self.name!r})"

    def _add(self, name: str, /, **members: Any) -> Self:
        if "document" in vars(self):
            raise FlowError(self.source, [f"step {name!r}: the flow is in use already; add its steps before app.add"])
        if name in self._given["steps"]:
            raise FlowError(self.source, [f"step {name!r}: there are two steps of this name"])
        self._given["steps"][name] = members
        return self


def read_text(text: str, *, is_toml: bool) -> object:
    """What a flow's file holds, not yet checked. Raises `ValueError` if it is not TOML, or not JSON."""
    text = text.removeprefix("\ufeff")
    try:
        return tomllib.loads(text) if is_toml else json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> Json:
    """JSON would keep the last of two steps of one name, and say nothing."""
    table: Json = {}
    for name, value in pairs:
        if name in table:
            raise ValueError(f"{name!r:.60} is given twice")
        table[name] = value
    return table
