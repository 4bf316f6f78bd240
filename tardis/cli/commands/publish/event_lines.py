"""Reading events from a file, a batch at a time, and splitting each batch among a list of routers."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from hashlib import blake2b
from typing import Any, NamedTuple, NoReturn

import orjson

from tardis.cli.commands.publish.documents import BadLine, Documents
from tardis.store import event_file
from tardis_client import TardisError
from tardis_client._connection.shards import Shards
from tardis_client.protocol import Invalid, Shard, check_client_id, pin_of, shard_of
from tardis_client.protocol.events import EVENT_FIELDS, check_event

BATCH_EVENTS = 1000

FIELDS = (*EVENT_FIELDS, "publisher")
_ADDED_BY_THE_ROUTER = ("seq", "published_at", "attempt", "subscribers", event_file.BOOKKEEPING)
_FORM = 'each line, or each item of an array, must be one object like {"type": "invoice.paid", "payload": {"n": 17}}'


class InputPosition(NamedTuple):
    """A place in the input: after so many events, which have this digest. Spacing and line ends do not count."""

    events: int = 0
    digest: str = ""

    def after(self, event: dict[str, Any]) -> "InputPosition":
        content = self.digest.encode() + orjson.dumps(event, option=orjson.OPT_SORT_KEYS)
        return InputPosition(self.events + 1, blake2b(content, digest_size=16).hexdigest())


class EventLine(NamedTuple):
    """A checked event, with the number of its first line and the position just after it."""

    number: int
    event: dict[str, Any]
    position: InputPosition


def batches(read: Callable[[int], bytes]) -> Iterator[list[EventLine]]:
    """Yield what each read brings as a batch, so a slow pipe's lines never wait.

    All events before a bad one are given.
    """
    position, batch = InputPosition(), list[EventLine]()
    try:
        for document in Documents(read):
            if document:
                event = _event(*document)
                position = position.after(event)
                batch.append(EventLine(document[0], event, position))
            if document is None or len(batch) == BATCH_EVENTS:
                yield batch
                batch = []
    except BadLine:
        yield batch
        raise
    yield batch


def split_by_router(
    batches: Iterator[list[EventLine]], numbers: Mapping[str, Shard | None]
) -> Iterator[dict[str, list[EventLine]]]:
    """Split each batch by the URL of the router that is to get its lines, the same way every time.

    A router's lines get positions as if they were a file of their own, and a line's router depends on that line alone.
    So mending a refused line leaves the other routers' bookmarks true.
    """
    urls = sorted(numbers)
    if len(urls) == 1:
        yield from ({urls[0]: batch} for batch in batches)
        return
    shards, positions = Shards(numbers, len(urls)), dict.fromkeys(urls, InputPosition())
    for batch in batches:
        parts: dict[str, list[EventLine]] = {url: [] for url in urls}
        for line in batch:
            try:
                pin = pin_of(line.event.get("key") or line.event.get("timer"), line.event.get("id"), None)
                pinned = pin and shards.router_for([pin])
            except TardisError as error:
                yield parts
                raise BadLine(line.number, str(error)) from None
            url = pinned or urls[shard_of(orjson.dumps(line.event).decode(), len(urls))]
            positions[url] = positions[url].after(line.event)
            parts[url].append(line._replace(position=positions[url]))
        yield parts


def _event(number: int, document: bytes) -> dict[str, Any]:
    try:
        return _checked(_in_event_file(document) or _parsed(number, document))
    except Invalid as error:
        raise BadLine(number, str(error)) from None


def _in_event_file(document: bytes) -> dict[str, Any] | None:
    """The event of a file that a router wrote, with its payload byte for byte. None for anything else."""
    if document.startswith(b"{\r\n"):  # An editor has changed the line ends.
        document = document.replace(b"\r\n", b"\n")
    if parts := event_file.split(document + b"\n"):
        event, _ = parts
        with suppress(ValueError):  # An edit may have broken the payload, or put another field after it.
            payload = orjson.loads(document)["payload"]
            if payload == event["payload"] or payload == orjson.loads(event["payload"]):
                return event
    return None


def _parsed(number: int, document: bytes) -> dict[str, Any]:
    try:
        text = document.decode().rstrip()
    except UnicodeDecodeError as error:
        raise Invalid(f"it is not UTF-8 (at byte {error.start + 1}); save the file as UTF-8") from None
    if not text.startswith("{"):
        raise Invalid(f"it begins with {text[:20]!r}; {_FORM}")
    try:
        fields = _DECODER.decode(text)
        if "payload" in fields and not isinstance(fields["payload"], str):
            fields["payload"] = orjson.dumps(fields["payload"]).decode()
        parsed: dict[str, Any] = orjson.loads(orjson.dumps(fields))
    except json.JSONDecodeError as error:
        place = f"column {error.colno}" if error.lineno == 1 else f"line {number + error.lineno - 1:,}:{error.colno}"
        raise Invalid(f"it is not JSON ({error.msg.removesuffix(' at')} at {place}); {_FORM}") from None
    except (RecursionError, orjson.JSONEncodeError):
        raise Invalid("it is nested over 250 levels deep, or has half of a surrogate pair") from None
    return parsed


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    for name in fields:
        if name not in FIELDS and name not in _ADDED_BY_THE_ROUTER:
            near = get_close_matches(name[:64].lower(), FIELDS, 1)
            way_out = f"did you mean {near[0]!r}?" if near else 'put your own data under "payload"'
            raise Invalid(f"an event has no field {name[:64]!r}; {way_out}")
    event = {name: fields[name] for name in FIELDS if fields.get(name) is not None}
    for name in ("type", "payload"):
        if name not in event:
            raise Invalid(f"it has no {name!r}; {_FORM}")
    if "seq" in fields or event_file.BOOKKEEPING in fields:  # As it was stored: if it has no time, it is due.
        event = {name: value for name, value in event.items() if name != "timer" or "at" in event or "delay" in event}
    check_event({name: value for name, value in event.items() if name != "publisher"})
    if "publisher" in event:
        check_client_id(event["publisher"])
    return event


def _refuse(constant: str) -> NoReturn:
    raise Invalid(f"{constant} is not a JSON number; write null, or put it in quotes")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise Invalid(f"an object has {name[:64]!r} twice, and one of the values would be lost")
        fields[name] = value
    return fields


# Numbers stay the text that they came as, so none is rounded.
_DECODER = json.JSONDecoder(
    parse_int=orjson.Fragment, parse_float=orjson.Fragment, parse_constant=_refuse, object_pairs_hook=_without_repeats
)
