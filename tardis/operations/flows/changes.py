"""The difference between two revisions of a flow, in sentences."""

import json
from collections.abc import Iterator

from tardis.records import Json

LONGEST_VALUE = 200


def changes(old: Json | None, new: Json) -> list[str]:
    if old is None:
        return [f"Adds the flow {new['name']!r}.", *_members("", {}, _own(new)), *map(_added, new["steps"].items())]
    found = list(_members("", _own(old), _own(new)))
    for name, step in new["steps"].items():
        found += _members(f" of {name!r}", old["steps"][name], step) if name in old["steps"] else [_added((name, step))]
    return found + [f"Removes the step {name!r}." for name in old["steps"] if name not in new["steps"]]


def _own(document: Json) -> Json:
    return {name: value for name, value in document.items() if name not in ("name", "mode", "steps")}


def _added(named: tuple[str, Json]) -> str:
    name, step = named
    settings = ", ".join(f"{member} {_shown(value)}" for member, value in _flat(step).items() if member != "kind")
    return f"Adds the {step['kind']} {name!r}{settings and f', with {settings}'}."


def _members(where: str, old: Json, new: Json) -> Iterator[str]:
    old, new = _flat(old), _flat(new)
    for member in old | new:
        if member not in new:
            yield f"Removes {member}{where}, which was {_shown(old[member])}."
        elif member not in old:
            yield f"Sets {member}{where} to {_shown(new[member])}."
        elif json.dumps(old[member], sort_keys=True) != json.dumps(new[member], sort_keys=True):  # 1 is not 1.0.
            yield f"Changes {member}{where} from {_shown(old[member])} to {_shown(new[member])}."


def _flat(table: Json) -> Json:
    """Each entry of `props`, `signals` and `outcomes` is compared by itself."""
    flat: Json = {}
    for member, value in table.items():
        flat |= (
            {f"{member}.{name}": inner for name, inner in value.items()} if isinstance(value, dict) else {member: value}
        )
    return flat


def _shown(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= LONGEST_VALUE else f"{text[: LONGEST_VALUE // 2]}\u2026{text[-LONGEST_VALUE // 2 :]}"
