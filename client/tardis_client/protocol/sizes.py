"""Reading sizes as people write them."""

import re

KIB, MIB, GIB = 1024, 1024**2, 1024**3

_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_BYTES |= {"kib": KIB, "mib": MIB, "gib": GIB, "tib": 1024 * GIB}
_SIZE = re.compile(r"\s*(\d{1,20}(?:\.\d+)?)\s*([a-zA-Z]*)\s*")


def parse_size(value: object) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value
    found = _SIZE.fullmatch(value) if isinstance(value, str) else None
    if found is None or found[2].lower() not in _BYTES:
        raise ValueError(f'{value!r} is not a size; give bytes, or text like "64KiB", "1MiB", "2GB"')
    return int(float(found[1]) * _BYTES[found[2].lower()])
