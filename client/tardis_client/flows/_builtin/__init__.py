"""The functions that every app has.

They take their settings from the step's own `props` alone, so an event can supply values but never a URL or a query.
"""

from collections.abc import Callable, Iterator
from typing import Any

from tardis_client.flows._builtin import basic, http, sql
from tardis_client.flows._names import nearest
from tardis_client.flows._values import Json
from tardis_client.flows.context import Context

FUNCTIONS: dict[str, Callable[[Context], Any]] = {
    "http@1": http.request,
    "sql@1": sql.execute,
    "publish@1": basic.publish,
    "sleep@1": basic.sleep,
    "fail@1": basic.fail,
    "collect@1": basic.collect,
}

_SETTINGS: dict[str, tuple[tuple[str, ...], Callable[[Json, Json], None]]] = {
    "http@1": (("url", "method", "query", "headers", "json"), http.check),
    "sql@1": (("query", "params"), sql.check),
    "publish@1": (("type", "payload", "key"), basic.check_publish),
    "sleep@1": (("duration", "until"), basic.check_sleep),
    "fail@1": (("message",), lambda settings, step: None),
}


def settings_of(function: str) -> tuple[str, ...]:
    """The names that a built-in step takes in its `props`."""
    return _SETTINGS[function][0] if function in _SETTINGS else ()


def faults(flow: Json) -> Iterator[str]:
    """The problems in the settings of a flow's built-in steps."""
    for name, step in flow["steps"].items():
        if step.get("run") in _SETTINGS:
            (known, check), settings = _SETTINGS[step["run"]], step.get("props", {})
            try:
                for unknown in settings.keys() - known:
                    raise ValueError(f"it has no setting {unknown!r:.60}{nearest(unknown, known)}")
                check(settings, step)
            except ValueError as error:
                yield f"step {name!r}: {step['run']}: {error}"
