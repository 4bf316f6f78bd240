"""A publish in binary, structured or batch mode, as events."""

import re
from base64 import b64decode
from contextlib import suppress
from hashlib import sha256
from typing import Any
from urllib.parse import unquote

from starlette.datastructures import Headers

from tardis.errors import Refusal
from tardis.web import models
from tardis.web.bodies import can_decompress, check_batch, codings_of
from tardis.web.cloudevents import attributes, data
from tardis.web.cloudevents.attributes import PREFIX, Value
from tardis.web.cloudevents.data import Data
from tardis.web.parsing import decode, encode
from tardis_client.protocol import MAX_HEADERS, MAX_HEADERS_SIZE, MAX_NAME, over_limit

FAMILY = "application/cloudevents"
STRUCTURED = "application/cloudevents+json"
BATCH = "application/cloudevents-batch+json"


def is_cloudevents(headers: Headers) -> bool:
    """Whether a request is a CloudEvent. One required attribute is enough, so a sender is told what it forgot."""
    in_body = data.media_type(headers.get("content-type", "")).startswith(FAMILY)
    return in_body or any(PREFIX + name in headers for name in attributes.REQUIRED)


def events_in(headers: Headers, body: bytearray) -> tuple[list[models.Event], bool]:
    """The events of a publish, and whether they came as a batch."""
    if (codings := codings_of(headers)) and not can_decompress(codings):
        raise _invalid("Content-Encoding", f"{', '.join(codings)[:64]!r} is not supported; use gzip, deflate or none")
    media_type = data.media_type(headers.get("content-type", ""))
    if not media_type.startswith(FAMILY):
        return [_binary(headers, body)], False
    if media_type == STRUCTURED:
        return [_structured(decode(body))], False
    if media_type != BATCH:
        raise Refusal("invalid", f"the format {media_type[:64]!r} is not supported; use {STRUCTURED} or {BATCH}")
    if not isinstance(items := decode(body), list):
        raise Refusal("invalid", f"a batch is a JSON array; send a single CloudEvent as {STRUCTURED}")
    check_batch(items)
    events = []
    for index, item in enumerate(items):
        try:
            events.append(_structured(item))
        except Refusal as refusal:
            raise Refusal(refusal.code, f"event {index}: {refusal.message}") from None
    return events, True


def _binary(headers: Headers, body: bytearray) -> models.Event:
    given: dict[str, Value] = {}
    for header, value in headers.items():
        if header.startswith(PREFIX):
            name = header.removeprefix(PREFIX)
            if name in given:
                raise _invalid(header, "is given twice")
            given[name] = _header_value(header, value)
    if "datacontenttype" in given:
        raise _invalid("ce-datacontenttype", "in binary mode this goes in Content-Type")
    if content_type := headers.get("content-type", "").replace("\t", " ").strip():
        given["datacontenttype"] = content_type
    if "traceparent" not in given:  # The event's own trace comes before that of the request.
        given = _request_trace(headers) | given
    # The SDKs send text and JSON with no content type unless they are given one.
    return _event(given, data.from_bytes(body, content_type or "text/plain") if body else Data("", data.NONE))


def _request_trace(headers: Headers) -> dict[str, Value]:
    """Read the request's own trace headers. A proxy may have sent them, so a bad one is just left out.

    Trace Context lets a header come in several fields.
    """
    trace: dict[str, Value] = {}
    for name in ("traceparent", "tracestate"):
        value = ",".join(headers.getlist(name)).replace("\t", " ").strip()
        if value and value.isascii() and value.isprintable():
            trace[name] = value
    return trace


def _header_value(header: str, value: str) -> str:
    """Decode a header's value. Some SDKs do not percent-encode, and send UTF-8, or ISO 8859-1 as Node.js does."""
    value = value.strip(" \t")
    if quoted := re.fullmatch(r'"((?:[^"\\]|\\.)*)"', value):
        value = re.sub(r"\\(.)", r"\1", quoted[1])
    with suppress(UnicodeDecodeError):  # Starlette has read it as ISO 8859-1.
        value = value.encode("latin-1").decode()
    try:
        return unquote(value, errors="strict")
    except UnicodeDecodeError:
        raise _invalid(header, "is not percent-encoded UTF-8; send % as %25, or use structured mode") from None


def _structured(item: Any) -> models.Event:
    if not isinstance(item, dict):
        raise Refusal("invalid", f"a CloudEvent is a JSON object; send an array of them as {BATCH}")
    members = {name: value for name, value in item.items() if value is not None and name not in ("data", "data_base64")}
    given = {name: value if isinstance(value, str) else _literal(name, value) for name, value in members.items()}
    return _event(given, _data(item, str(given.get("datacontenttype", ""))))


def _literal(name: str, value: Any) -> Value:
    literal = attributes.as_literal(encode(value).decode())
    if literal is None:
        raise _invalid(name, "must be text, a boolean, or a whole number that fits in 32 bits")
    return literal


def _data(item: dict[str, Any], content_type: str) -> Data:
    value, encoded = item.get("data"), item.get("data_base64")
    if encoded is not None:
        if value is not None:
            raise Refusal("invalid", "give data or data_base64, not both")
        try:
            return data.from_bytes(b64decode(encoded, validate=True), content_type)
        except (TypeError, ValueError):
            raise _invalid("data_base64", "must be Base64, with its padding and no line breaks") from None
    if "data" in item and (not content_type or data.declares_json(content_type)):
        return Data(encode(value).decode(), None if content_type else data.JSON)
    if value is None:
        return Data("", data.NONE)
    if not isinstance(value, str):
        raise _invalid("data", f"must be a string, because datacontenttype {content_type[:64]!r} is not JSON")
    return Data(value)


def _event(given: dict[str, Value], content: Data) -> models.Event:
    _check(given)
    headers = {
        attributes.UNPREFIXED.get(name, PREFIX + name): attributes.as_text(value)
        for name, value in given.items()
        if name not in attributes.NOT_IN_HEADERS
    }
    if literals := [n for n, value in given.items() if not isinstance(value, str) and n not in attributes.OF_ROUTER]:
        headers[attributes.LITERALS] = " ".join(literals)
    if content.form:
        headers[data.FORM] = content.form
    return models.Event.model_construct(
        type=str(given["type"]),
        payload=content.payload,
        id=event_id(str(given["source"]), str(given["id"])),
        key=str(given["partitionkey"]) if "partitionkey" in given else None,
        headers=headers,
    )


def _check(given: dict[str, Value]) -> None:
    """Refuse invalid attributes. Sizes come first, so that no pattern is run over megabytes.

    The core holds the headers to their exact limits.
    """
    if len(given) > 2 * MAX_HEADERS:
        raise Refusal("too_large", f"the CloudEvent has {len(given):,} attributes; the limit is {MAX_HEADERS}")
    for name, value in given.items():
        if (size := len(name) + len(str(value))) > MAX_HEADERS_SIZE:
            raise Refusal("too_large", str(over_limit(f"the attribute {name[:64]!r}", size, MAX_HEADERS_SIZE)))
    for name in attributes.REQUIRED:
        if name not in given:
            raise _invalid(name, f"a CloudEvent must have this attribute (in binary mode, the header {PREFIX}{name})")
    for name, value in given.items():
        if fault := attributes.fault_in(name, value):
            raise _invalid(name, fault)


def event_id(source: str, own_id: str) -> str:
    """Make an event's id from a CloudEvent's source and id. A source has no space, so no two pairs give the same."""
    joined = f"{source} {own_id}"
    return joined if len(joined) <= MAX_NAME else "sha256:" + sha256(joined.encode()).hexdigest()


def _invalid(name: str, fault: str) -> Refusal:
    return Refusal("invalid", f"{name[:64].encode(errors='backslashreplace').decode()}: {fault}")
