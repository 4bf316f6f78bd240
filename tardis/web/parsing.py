"""Reading and writing JSON within limits, without holding up the event loop however large it is."""

import json
import threading
import time
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, suppress
from typing import Any, NoReturn, TypeVar

import orjson
from pydantic import BaseModel, ConfigDict, ValidationError

from tardis.engine.router import Router
from tardis.errors import Refusal

Result = TypeVar("Result")

MAX_VALUES = 1_000_000
"""JSON values in one body or frame. The library's largest batch, with every header, has fewer."""
MAX_FIELDS = 1000
MAX_NESTING = 250
"""The least that is sure to pass; orjson stops a few levels deeper."""
CROWDED = 100_000
ON_THE_LOOP = 32 * 1024
"""Whatever is done with JSON of this size takes a few milliseconds at most."""
LONG_CALL = 0.005
LONGEST_REST = 0.03

_SLICE = 64 * 1024


class Model(BaseModel):
    """The base of all requests: types are strict, and an unknown field is an error."""

    model_config = ConfigDict(extra="forbid", strict=True)


async def by_size(
    router: Router, size: int, job: Callable[[], Result], *, on_the_loop: int = ON_THE_LOOP, needs_room: bool = False
) -> Result:
    """Do work on JSON of this size: here and now if it is small, and otherwise with `Router.in_thread`."""
    return job() if size <= on_the_loop else await router.in_thread(job, size, needs_room=needs_room)


@contextmanager
def _resting_afterwards() -> Iterator[None]:
    """Surround a call into C, on a thread, that may keep the interpreter for long. The event loop then gets as long."""
    began = time.thread_time()
    yield
    if (taken := time.thread_time() - began) > LONG_CALL and threading.current_thread() is not threading.main_thread():
        time.sleep(min(taken, LONGEST_REST))


def decode(body: bytes | bytearray) -> Any:
    try:
        return decode_text(body.decode(json.detect_encoding(body)))
    except UnicodeDecodeError as error:
        raise Refusal("invalid", f"the body is not JSON: {error}") from None


def decode_text(text: str) -> Any:
    """Parse JSON within the limits. Numbers stay as the text they came in, so none is rounded."""
    try:
        if len(text) <= ON_THE_LOOP:
            return _DECODER.decode(text)
        check_values(text)
        with _resting_afterwards():
            return _SHARING_DECODER.decode(text)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise Refusal("invalid", f"the body is not JSON: {error}") from None


def encode(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError as error:
        if "Recursion" in str(error):
            raise _too_deep() from None
        raise Refusal("invalid", "the body has half of a surrogate pair, which is not text") from None


def check_values(document: bytes | str) -> None:
    """Refuse JSON with too many values, before parsing it: a parsed value takes up to a hundred times its text."""
    with _resting_afterwards():
        has_too_many = _has_more_values(document, MAX_VALUES)
    if has_too_many:
        message = f"the JSON has more than {MAX_VALUES:,} values; send fewer events, or payloads as strings"
        raise Refusal("too_large", message)


def _has_more_values(document: bytes | str, most: int) -> bool:
    if len(document) <= most:
        return False
    data = document.encode() if isinstance(document, str) else document
    if _marks(data) <= most:
        return False
    data = data.replace(b"\\\\", b"").replace(b'\\"', b"")  # Now every quote begins or ends a string.
    values = in_string = 0
    for start in range(0, len(data), _SLICE):
        pieces = data[start : start + _SLICE].split(b'"')
        values += _marks(b"".join(pieces[in_string::2]))
        in_string = (in_string + len(pieces) - 1) % 2
        if values > most:
            return True
    return False


def _marks(data: bytes) -> int:
    """Count the commas and opening brackets. Outside strings, one of them comes before each value."""
    return data.count(b",") + data.count(b"[") + data.count(b"{")


def _check_fields(fields: Sized) -> None:
    if len(fields) > MAX_FIELDS:
        raise Refusal("too_large", f"an object has {len(fields):,} fields, far more than any request has")


def parse(validate: Callable[[bytes | str], Result], data: bytes | str, where: str = "") -> Result:
    """Validate JSON, and turn a failure into a refusal that names the field. `where` begins its message."""
    if _has_more_values(data, CROWDED):
        check_values(data)
        # pydantic makes an error of every unknown field, which for one frame came to 600 MiB.
        with suppress(ValueError, RecursionError), _resting_afterwards():
            json.loads(data, object_pairs_hook=_check_fields)
    try:
        return validate(data)
    except ValidationError as error:
        problems = error.errors(include_input=False, include_url=False, include_context=False)
    # A misspelt field also makes the right one missing; the misspelling is the cause.
    problem = next((p for p in problems if p["type"] == "extra_forbidden"), problems[0])
    path, message = list(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
    if "since" in path[:-1]:
        path = path[: path.index("since") + 1]
        message = 'must be "now", "earliest", or a time with its zone like 2026-01-31T09:00:00Z'
    elif problem["type"] == "extra_forbidden":
        message = "there is no such field"
    code = "too_large" if problem["type"] == "too_long" else "invalid"
    raise Refusal(code, f"{where}{'.'.join(path)[:256]}{': ' if path else ''}{message[:512]}")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON number")


def _too_deep() -> Refusal:
    return Refusal("too_large", f"the body is nested too deeply; the limit is {MAX_NESTING} levels")


_DECODER = json.JSONDecoder(parse_int=orjson.Fragment, parse_float=orjson.Fragment, parse_constant=_refuse)
# Each call of a function in Python lets the event loop's thread have the interpreter, if it is waiting for it.
_SHARING_DECODER = json.JSONDecoder(
    parse_int=lambda text: orjson.Fragment(text),
    parse_float=lambda text: orjson.Fragment(text),
    parse_constant=_refuse,
    object_hook=lambda fields: fields,
)
