"""Where a handler or client comes from, and which registrations are one function."""

import logging
import os
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import BuiltinMethodType, CodeType, FrameType, FunctionType, MethodType
from typing import Any

log = logging.getLogger("tardis_client")


@dataclass(frozen=True, eq=False)
class Origin:
    """What tells one registration of a function from a second of the same, and from that of another function.

    A module's code runs again when it is reloaded, or imported under a second name, and then registers copies of its
    handlers. They are known by the module's file and their names. What one execution of a module registers under one
    name, as a factory does, are different handlers.
    """

    function: Callable[..., Any]
    """Held so that no other object gets its `id`."""
    name: str
    identity: Hashable
    """Equal for registrations that call the same code on the same values."""
    source: Hashable | None = None
    """The file of the module whose code was running. For a function typed at a prompt, that session."""
    variables: dict[str, Any] = field(default_factory=dict)
    """Those of the module."""
    execution: CodeType | None = None
    """Python compiles or loads a module's code anew each time, so this object stands for one execution."""

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Origin":
        """Call this while the function is being registered."""
        name, identity = _name(function), _identity(function)
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        if frame is None:
            return cls(function, name, identity)
        source: Hashable | None = _file(frame.f_code, frame.f_globals)
        # At a prompt each statement is executed on its own, so a factory's handlers would pass for copies.
        if source is None and _is_self_contained(function) and name.isidentifier() and name != "_":
            source = id(frame.f_globals)
        return cls(function, name, identity, source, frame.f_globals, frame.f_code)

    @property
    def module(self) -> object:
        return self.variables.get("__name__")

    def is_copy_of(self, other: "Origin") -> bool:
        same_place = self.source is not None and (self.source, self.name) == (other.source, other.name)
        return same_place and self.execution is not other.execution

    def differs_from(self, other: "Origin") -> bool:
        """Whether the two are different handlers, of which both would run."""
        return self.identity != other.identity and not self.is_copy_of(other)

    def replaces(self, earlier: "Origin") -> bool:
        """Which of two copies runs. A reload's does; of two names, the one whose variables the program has set up."""
        return self.module in (earlier.module, "__main__")


def each_once(origins: Sequence[Origin]) -> list[Origin]:
    """Of these registrations, in their order, the one that runs for each function."""
    preferred: dict[Hashable, Origin] = {}
    for origin in origins:
        if origin.replaces(preferred.setdefault((origin.source, origin.name), origin)):
            preferred[origin.source, origin.name] = origin
    kept: dict[Hashable, Origin] = {}
    for origin in origins:
        if not origin.is_copy_of(preferred[origin.source, origin.name]):
            kept.setdefault(origin.identity, origin)
    return list(kept.values())


def warn_of_second_import(origin: Origin, earlier: Iterable[Origin]) -> None:
    """Warn, once, if the file that this comes from has made another module before. A reload makes none."""
    same_file = [other for other in list(earlier) if origin.source and other.source == origin.source]
    if same_file and all(other.variables is not origin.variables for other in same_file):
        log.warning(
            "%s is imported as both %r and %r, so it has two of each variable and client, and the handlers of only "
            "one copy run; import it by one name everywhere",
            origin.source,
            same_file[0].module,
            origin.module,
        )


def _name(function: Callable[..., Any]) -> str:
    if isinstance(function, partial):
        return _name(function.func)
    name = getattr(function, "__qualname__", None)
    return name if isinstance(name, str) else type(function).__qualname__


def _identity(function: Callable[..., Any]) -> Hashable:
    if isinstance(function, MethodType):  # Each look-up makes a new one.
        return id(function.__self__), id(function.__func__)
    if isinstance(function, BuiltinMethodType):
        return id(function.__self__), function.__name__
    if _is_self_contained(function) and (file := _file(function.__code__, function.__globals__)):
        return file, function.__qualname__, function.__code__
    return id(function)


def _is_self_contained(function: Callable[..., Any]) -> bool:
    """Whether it is a function that carries no values of its own, as those of a factory or a loop do."""
    return isinstance(function, FunctionType) and not (
        function.__closure__ or function.__defaults__ or function.__kwdefaults__
    )


def _file(code: CodeType, names: dict[str, Any]) -> str | None:
    """The module's file, unless the code was typed at a prompt or given to `exec`."""
    return os.path.realpath(code.co_filename) if code.co_filename == names.get("__file__") else None
