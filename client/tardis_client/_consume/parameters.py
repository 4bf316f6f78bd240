"""What a handler's parameters ask for: the event, its parsed payload, or both.

Parameters are followed through partials, methods and decorators. `inspect.signature` takes a `functools.wraps` wrapper
for the function inside it. That is wrong wherever the wrapper supplies or converts an argument, and only the wrapper's
own call of the function tells whether it does.
"""

import ast
import inspect
import textwrap
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, get_args, get_origin, get_type_hints

from tardis_client._consume.batches import Batch
from tardis_client._payloads import models
from tardis_client.events import Event

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    """The named parameters, each with the annotation of the one that its value ends up in."""
    if isinstance(function, partial):
        return _without(parameters_of(function.func)[len(function.args) :], function.keywords)
    if inspect.ismethod(function):
        return parameters_of(function.__func__)[1:]
    if hasattr(function, "__signature__"):
        return _named(_own(function))
    if hasattr(function, "__wrapped__"):
        return _of_wrapper(function, function.__wrapped__)
    if inspect.isfunction(call := type(function).__call__):
        return parameters_of(call)[1:]
    return _named(_own(function))


def check_takes(function: Callable[..., Any], what: str, /, *arguments: str, **keywords: str) -> None:
    """Raise `TypeError` if no call with these arguments could succeed. Each is given as a word for the message."""
    if not callable(function):
        raise TypeError(f"{what} is a function, not {type(function).__name__}")
    if hasattr(function, "__signature__"):  # A claim, which a library that injects arguments need not keep to.
        return
    try:
        with suppress(ValueError):  # Some built-in functions have no signature.
            inspect.signature(function, follow_wrapped=False).bind(*arguments, **keywords)
    except TypeError as error:
        given = " and ".join([*arguments, *keywords.values()]) or "no arguments"
        raise TypeError(f"{what} is called with {given}, which {function!r} cannot take: {error}") from None


def _own(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(function, follow_wrapped=False).parameters.values())
    except ValueError:  # One that is built in, such as the wrapper of `functools.cache`, may take anything.
        return [Parameter("arguments", Parameter.VAR_POSITIONAL)]


def _named(parameters: list[Parameter]) -> list[Parameter]:
    return [parameter for parameter in parameters if parameter.kind not in _VARIADIC]


def _without(parameters: list[Parameter], keywords: Container[object]) -> list[Parameter]:
    """Once one is given by keyword, those after it can only be given so too."""
    first = next((place for place, parameter in enumerate(parameters) if parameter.name in keywords), len(parameters))
    later = [parameter for parameter in parameters[first:] if parameter.name not in keywords]
    return parameters[:first] + [parameter.replace(kind=Parameter.KEYWORD_ONLY) for parameter in later]


def _of_wrapper(wrapper: Callable[..., Any], wrapped: Callable[..., Any]) -> list[Parameter]:
    own, inner = _own(wrapper), parameters_of(wrapped)
    named = {parameter.name: parameter for parameter in _named(own)}
    is_variadic = any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in own)
    source = _source(wrapper)
    call = next(_calls(source, wrapper, wrapped), None)
    if call is None:  # All that is left to go by is the names, and else the order.
        others = iter(parameter for parameter in inner if parameter.name not in named)
        by_name = {parameter.name: parameter for parameter in inner}
        return inner if is_variadic else [_like(p, by_name.get(p.name) or next(others, p)) for p in named.values()]
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    passed = [(parameter, keywords[parameter.name]) for parameter in inner if parameter.name in keywords]
    rest = _without(inner, {*keywords, *_keys_set(source, keywords.get(None))})
    star = next((place for place, value in enumerate(call.args) if isinstance(value, ast.Starred)), len(call.args))
    passed += zip(rest, call.args[:star], strict=False)
    for parameter, value in passed:
        if isinstance(value, ast.Name) and value.id in named:
            named[value.id] = _like(named[value.id], parameter)
    positional = [parameter for parameter in rest if parameter.kind in POSITIONAL]
    after_star = sum(not isinstance(value, ast.Starred) for value in call.args[star:])
    required = [parameter for parameter in positional if parameter.default is Parameter.empty]
    through = required[star:-after_star] if after_star else rest[star:]
    leading = [parameter for parameter in named.values() if parameter.kind in POSITIONAL]
    return leading + through if is_variadic else list(named.values())


def _like(parameter: Parameter, target: Parameter) -> Parameter:
    return parameter.replace(annotation=target.annotation)


def _source(wrapper: Callable[..., Any]) -> list[ast.AST]:
    """Every node of the wrapper's own code, or none if that cannot be read."""
    defined = wrapper if inspect.isfunction(wrapper) else type(wrapper).__call__
    with suppress(AttributeError, OSError, SyntaxError):
        return list(ast.walk(ast.parse(textwrap.dedent(inspect.getsource(defined.__code__)))))
    return []


def _calls(source: list[ast.AST], wrapper: Callable[..., Any], wrapped: object) -> Iterator[ast.Call]:
    """Where the wrapper calls the function, which it holds in its closure or as an attribute."""
    held = dict(getattr(wrapper, "__dict__", {}))
    if inspect.isfunction(wrapper):
        for variable, cell in zip(wrapper.__code__.co_freevars, wrapper.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                held[variable] = cell.cell_contents
    names = {name for name, value in held.items() if value is wrapped}
    for node in source:
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if name in names:
                yield node


def _keys_set(source: list[ast.AST], keywords: ast.expr | None) -> Iterator[object]:
    """The keys of each `kwargs["name"] = value` in the wrapper, where `keywords` is that `kwargs`."""
    for node in source:
        match node, keywords:
            case ast.Subscript(ast.Name(table), ast.Constant(key), ast.Store()), ast.Name(name) if table == name:
                yield key


def taking_event(function: Callable[..., Any], local_names: Mapping[str, Any]) -> Callable[[Event], Any]:
    """The handler as a function of the event alone. One that is so already comes back as it is."""
    # Later parameters are the function's own business.
    first, second, *_ = *parameters_of(function), None, None
    if first is None:
        check_takes(function, "a handler", "the event")
        return function
    # `Event` is often imported for type checkers only.
    names = {"Event": Event, **_module_names(function), **local_names}
    annotation = _resolve(first, names)
    if models.holds_model(annotation):
        payload, event = first, second if second and _wants_event(second, names) else None
    elif second and second.default is second.empty and models.holds_model(annotation := _resolve(second, names)):
        payload, event = second, first
    else:
        payload, event = None, first
    wanted = [parameter for parameter in (first, second) if parameter and parameter in (payload, event)]
    keywords = [parameter.name for parameter in wanted if parameter.kind not in POSITIONAL]
    positional = len(wanted) - len(keywords)
    words = ["the payload" if parameter is payload else "the event" for parameter in wanted]
    check_takes(function, "a handler", *words[:positional], **dict(zip(keywords, words[positional:], strict=True)))
    if payload is None:
        return (lambda arrived: function(**{first.name: arrived})) if keywords else function
    parse = models.parser(annotation, names)

    def call(arrived: Event) -> Any:
        values = [parse(arrived.payload) if parameter is payload else arrived for parameter in wanted]
        return function(*values[:positional], **dict(zip(keywords, values[positional:], strict=True)))

    return call


def taking_batch(function: Callable[..., Any], local_names: Mapping[str, Any]) -> Callable[[Batch], Any]:
    """The handler as a function of a batch. It gets the events, or for `list[Model]` the payloads, or both."""
    first, second, *_ = *parameters_of(function), None, None
    names = {"Event": Event, **_module_names(function), **local_names}
    if first is None or not models.holds_model(annotation := _resolve(first, names)):
        check_takes(function, "a batch handler", "the list of events")
        return lambda event: function(event.batch)
    if get_origin(annotation) not in (list, Sequence):
        raise TypeError(f"a batch handler gets a list, so annotate {first.name!r} as list[...], not as {annotation}")
    parse = models.parser(get_args(annotation)[0], names)
    wants_events = second is not None and second.default is second.empty
    check_takes(function, "a batch handler", *["the payloads", "the events"][: 1 + wants_events])

    def call(whole: Batch) -> Any:
        payloads = [parse(event.payload) for event in whole.batch]
        return function(payloads, whole.batch) if wants_events else function(payloads)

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
