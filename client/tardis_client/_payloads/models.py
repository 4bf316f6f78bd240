"""Dataclasses and pydantic models as payloads. Pydantic is imported only once one of them is used."""

import dataclasses
import json
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec
from itertools import islice, product
from types import UnionType
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin

from tardis_client._payloads.decimals import quote_long_decimals
from tardis_client._payloads.equality import MISSING, Difference, first_difference, walk
from tardis_client.errors import Reject

if TYPE_CHECKING:
    from pydantic import TypeAdapter

MOST_BINDINGS = 16
"""How many ways to fill in a generic class's parameters are tried."""

_AS_SENT: dict[str, Any] = {"by_alias": True, "round_trip": True, "warnings": False}
_AS_DICT = "publish a dict to send JSON that need not come back equal"


def is_model(kind: object) -> bool:
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_validator__"))


def holds_model(annotation: object, outer: tuple[object, ...] = ()) -> bool:
    """True of `Order`, and of `list[Order]` or `Order | Refund`. `outer` ends the search in a recursive alias."""
    parts = (getattr(annotation, "__origin__", None), getattr(annotation, "__value__", None), *get_args(annotation))
    inner = (part for part in parts if part is not None and part not in outer)
    return is_model(annotation) or any(holds_model(part, (*outer, annotation)) for part in inner)


def dump(model: object) -> str:
    """The model as JSON. Raises `ValueError` unless a handler that parses that would get an equal model.

    Parsing it here is the only test that covers every alias, serializer and validator.
    """
    _require_pydantic(type(model))
    for annotation in _bindings(model):
        with suppress(ValueError):
            return _dump_as(annotation, model)
    return _dump_as(type(model), model)


def parser(annotation: Any, names: Mapping[str, Any]) -> Callable[[str], object]:
    """`names` are what the model's own annotations may refer to, beyond its module."""
    _require_pydantic(annotation)
    from pydantic import PydanticUndefinedAnnotation, PydanticUserError, ValidationError

    shown = annotation.__name__ if isinstance(annotation, type) else annotation
    try:
        adapter = _adapter(_with_exact_unions(annotation, names), names)
    except (PydanticUndefinedAnnotation, PydanticUserError) as error:
        raise TypeError(f"a payload cannot be parsed as {shown}: {error.message}") from None

    def validate(text: str) -> object:
        return adapter.validate_json(text, by_name=True)

    def parse(payload: str) -> object:
        try:
            return validate(quote_long_decimals(payload, validate))
        except ValidationError as error:
            raise Reject(f"the payload does not fit {shown}: {error}") from None

    return parse


def _require_pydantic(annotation: object) -> None:
    if "pydantic" not in sys.modules and not find_spec("pydantic"):
        name = getattr(annotation, "__name__", annotation)
        raise TypeError(f"a payload of the type {name} needs pydantic 2.11.5 or later; install it, or use a dict")


def _adapter(annotation: Any, names: Mapping[str, Any]) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    adapter = TypeAdapter(annotation)
    adapter.rebuild(_types_namespace=names)
    return adapter


def _dump_as(annotation: Any, model: object) -> str:
    name = type(model).__name__
    try:
        adapter = _adapter_for(annotation, model)
        text = adapter.dump_json(model, **_AS_SENT).decode()
        arrived = adapter.validate_json(text, by_name=True)
    except Exception as error:  # The model's own validators may raise anything.
        hint = next(filter(None, map(_hint_for_value, walk(model))), "change the model so that it reads what it writes")
        raise ValueError(f"{name} could not be read back ({_cause(error)}); {hint}, or {_AS_DICT}") from None
    if difference := first_difference(model, arrived):
        raise ValueError(f"{name}{difference.path:.200} {_explain(difference)}, or {_AS_DICT}")
    return text


def _bindings(model: Any) -> Iterator[Any]:
    """For a generic class such as `Page`, the types like `Page[Order]` that a handler might ask for."""
    kind: Any = type(model)
    if parameters := getattr(kind, "__parameters__", ()):
        if made_as := getattr(model, "__orig_class__", None):
            yield made_as
        held = dict.fromkeys(type(part) for part in walk(model) if type(part).__module__ != "builtins")
        held.pop(kind, None)
        for arguments in islice(product([*held, Any], repeat=len(parameters)), MOST_BINDINGS):
            with suppress(TypeError, RuntimeError):  # Pydantic cannot use one of them.
                yield kind[arguments]


def _adapter_for(annotation: Any, model: object) -> "TypeAdapter[Any]":
    """A dataclass may name classes that its module does not have at run time. The model's values show which."""
    names: dict[str, Any] = {}
    while isinstance(found := _cached_adapter(annotation, tuple(names.items())), str):
        if found in names:
            raise NameError(f"name {found!r} is not defined")
        names[found] = next((type(part) for part in walk(model) if type(part).__name__ == found), Any)
    return found


@lru_cache(maxsize=1024)
def _cached_adapter(annotation: Any, names: tuple[tuple[str, Any], ...]) -> "TypeAdapter[Any] | str":
    """The adapter, or a name that it lacks."""
    from pydantic import PydanticUndefinedAnnotation

    try:
        return _adapter(annotation, dict(names))
    except PydanticUndefinedAnnotation as error:
        return str(error.name)


def _cause(error: Exception) -> str:
    """One line, without the input that pydantic would show: that may be a secret."""
    from pydantic import ValidationError

    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or error.title:.200}: {first['msg']:.200}"
    return f"{type(error).__name__}: {next(iter(str(error).splitlines()), ''):.200}"


def _explain(difference: Difference) -> str:
    path, sent, arrived = difference
    if sent is MISSING or arrived is MISSING:
        return "would be lost or renamed; declare its type, since JSON's keys are text"
    if hint := _hint_for_value(sent):
        return f"would arrive changed; {hint}"
    if path.rpartition(".")[2].startswith("_"):
        return "is private, so it would not be sent; make it a field"
    if type(sent) is not type(arrived) and arrived is not None:
        kind = type(sent).__name__
        return f"is of type {kind} and would arrive as {type(arrived).__name__}; annotate the field with {kind}"
    return (
        "would arrive with another value; see that the field is not excluded, has one alias for reading and writing, "
        "and is not changed by being validated again"
    )


def _hint_for_value(value: object) -> str | None:
    if hasattr(type(value), "get_secret_value"):
        return (
            "pydantic masks secrets and the router stores payloads as plain text, so use str for one that may be sent"
        )
    if isinstance(value, float) and not math.isfinite(value):
        return f"JSON has no {value}, so give the model ser_json_inf_nan='strings'"
    if isinstance(value, bytes) and not value.isascii():
        return "for bytes that are not text, give the model ser_json_bytes='base64' and val_json_bytes='base64'"
    return None


def _with_exact_unions(annotation: Any, names: Mapping[str, Any], aliases: tuple[object, ...] = ()) -> Any:
    """A handler's annotation, with each union of models in it choosing its member by `_union_parser`.

    Unions inside a model need none of this, since `dump` has tried them.
    """
    from pydantic import PlainValidator

    if not holds_model(annotation) or annotation in aliases:
        return annotation
    generic = getattr(annotation, "__dict__", {}).get("__pydantic_generic_metadata__", {})
    origin, arguments = get_origin(annotation) or generic.get("origin"), get_args(annotation) or generic.get("args", ())
    if origin is None:
        value = getattr(annotation, "__value__", None)  # That of a `type` statement.
        return annotation if value is None else _with_exact_unions(value, names, (*aliases, annotation))
    if origin is Annotated and any(map(_chooses_member, annotation.__metadata__)):
        return annotation
    parts = tuple(_with_exact_unions(part, names, aliases) for part in arguments)
    if origin not in (Union, UnionType):
        return annotation if parts == arguments else origin[parts]
    union = Union[parts]  # type: ignore[valid-type]  # noqa: UP007
    members = [part for part in parts if holds_model(part)]
    return Annotated[union, PlainValidator(_union_parser(union, members, names))] if len(members) > 1 else union


def _chooses_member(note: object) -> bool:
    """Whether this part of an `Annotated` says how pydantic is to choose among a union's members."""
    modes = (getattr(rule, "union_mode", None) for rule in getattr(note, "metadata", ()))
    return bool(getattr(note, "discriminator", None)) or any(modes)


def _union_parser(union: Any, members: list[Any], names: Mapping[str, Any]) -> Callable[[Any], object]:
    """Pydantic takes the first member that fits best. This takes the one that would have been sent as that JSON."""
    whole, adapters = _adapter(union, names), [_adapter(member, names) for member in members]

    def parse(value: Any) -> object:
        text, unordered, exact = json.dumps(value), _unordered(value), []
        for adapter in adapters:
            with suppress(ValueError):
                parsed = adapter.validate_json(text, by_name=True)
                if _unordered(json.loads(adapter.dump_json(parsed, **_AS_SENT))) == unordered:
                    exact.append(parsed)
        if any(other != exact[0] for other in exact[1:]):
            kinds = " and ".join(type(parsed).__name__ for parsed in exact)
            raise ValueError(f"{kinds} have the same JSON; give each a Literal field, or a handler of its own")
        return exact[0] if exact else whole.validate_json(text, by_name=True)

    return parse


def _unordered(value: object) -> object:
    """Parsed JSON with its arrays sorted, because each process writes a set in an order of its own."""
    if isinstance(value, dict):
        return {key: _unordered(value[key]) for key in sorted(value)}
    return sorted(map(_unordered, value), key=repr) if isinstance(value, list) else value
