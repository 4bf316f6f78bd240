"""Dataclasses and pydantic models as payloads. Pydantic is imported only once one of them is used."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, get_args

from tardis_client.errors import Reject


def is_model(kind: object) -> bool:
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_validator__"))


def holds_model(annotation: object) -> bool:
    """True of `Order`, and of `list[Order]` or `Order | Refund`."""
    parts = (getattr(annotation, "__origin__", None), getattr(annotation, "__value__", None), *get_args(annotation))
    return is_model(annotation) or any(holds_model(part) for part in parts if part is not None)


def dump(model: object) -> object:
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(model, round_trip=True)


def parser(annotation: Any, names: Mapping[str, Any]) -> Callable[[str], object]:
    """`names` are what the model's own annotations may refer to, beyond its module."""
    from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError

    shown = annotation.__name__ if isinstance(annotation, type) else annotation
    try:
        adapter = TypeAdapter(annotation)
        adapter.rebuild(_types_namespace=names)
    except (PydanticUndefinedAnnotation, PydanticUserError) as error:
        raise TypeError(f"a payload cannot be parsed as {shown}: {error.message}") from None

    def parse(payload: str) -> object:
        try:
            return adapter.validate_json(payload, by_name=True)
        except ValidationError as error:
            raise Reject(f"the payload does not fit {shown}: {error}") from None

    return parse
