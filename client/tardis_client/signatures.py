"""What a handler's parameters ask for: the event, its parsed payload, or both."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any, get_type_hints

from tardis_client import models
from tardis_client.events import Event

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def taking_event(function: Callable[..., Any], local_names: Mapping[str, Any]) -> Callable[[Event], Any]:
    """The handler as a function of the event alone. One that is so already comes back as it is."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-in functions have no signature.
        return function
    # Later parameters are the function's own business, or a decorator's.
    first, second, *_ = *[p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)], None, None
    if first is None:
        return function
    # `Event` is often imported for type checkers only.
    names = {"Event": Event, **_module_names(function), **local_names}
    annotation = _resolve(first, names)
    if models.holds_model(annotation):
        payload, event = first, second if second and _wants_event(second, names) else None
    elif second and second.default is second.empty and models.holds_model(annotation := _resolve(second, names)):
        payload, event = second, first
    else:
        return function
    parse = models.parser(annotation, names)
    wanted = [parameter for parameter in (first, second) if parameter and parameter in (payload, event)]
    keywords = [parameter.name for parameter in wanted if parameter.kind not in _POSITIONAL]
    positional = len(wanted) - len(keywords)

    def call(arrived: Event) -> Any:
        values = [parse(arrived.payload) if parameter is payload else arrived for parameter in wanted]
        return function(*values[:positional], **dict(zip(keywords, values[positional:], strict=True)))

    return call


def _wants_event(parameter: inspect.Parameter, names: dict[str, Any]) -> bool:
    if parameter.annotation is parameter.empty:
        return parameter.default is parameter.empty
    return _resolve(parameter, names) in (Event, Event | None)


def _module_names(function: Callable[..., Any]) -> dict[str, Any]:
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _module_names(function.func)
    defined = function if inspect.isroutine(function) else inspect.unwrap(type(function).__call__)
    return getattr(defined, "__globals__", {})


def _resolve(parameter: inspect.Parameter, names: dict[str, Any]) -> object:
    """One annotation at a time, so that the handler's other annotations need not exist at run time."""
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        return get_type_hints(holder, names, {}, include_extras=True)["it"]
    except NameError as error:
        raise TypeError(
            f"cannot tell what the handler's parameter {parameter.name!r} wants: {error}; "
            "define or import that above the handler, and not only under TYPE_CHECKING"
        ) from None
