"""The answer to a pull in binary, structured or batch mode. Every event becomes a valid CloudEvent."""

import json
import re
from base64 import b64decode, b64encode
from string import punctuation
from typing import Any
from urllib.parse import quote

import orjson
from starlette.responses import Response

from tardis.errors import Refusal
from tardis.records import Json
from tardis.web.cloudevents import attributes, data
from tardis.web.cloudevents.attributes import PREFIX, Value
from tardis.web.cloudevents.data import Data
from tardis.web.cloudevents.incoming import BATCH, FAMILY, STRUCTURED, event_id
from tardis.web.models import Mode
from tardis.web.parsing import decode_text, encode
from tardis.web.replies import reply
from tardis_client.protocol import MAX_HEADERS

OTHER_HEADERS = "tardisheaders"
MAX_BINARY_HEADERS = 7 * 1024
"""With the router's own headers, this stays under the 8 KiB at which many HTTP clients and proxies give up."""

_SAFE_IN_HEADERS = punctuation.replace('"', "").replace("%", "")
_ATTRIBUTE_OF = {header: name for name, header in attributes.UNPREFIXED.items()}


def answer(mode: Mode, leased: list[bytes], lease_seconds: float) -> Response:
    events = [_translate(orjson.loads(event), lease_seconds) for event in leased]
    if mode == "batch":
        return reply([_structured(*event) for event in events], media_type=BATCH)
    if not events:
        return Response(status_code=204)
    given, content = events[0]
    # Data that is itself a CloudEvent would, as a binary-mode body, be taken for the event.
    if mode == "binary" and not data.media_type(str(given.get("datacontenttype"))).startswith(FAMILY):
        response = _binary(given, content)
        # An answer that its caller cannot read would be leased, time out and come again for ever.
        if sum(len(b"%b: %b\r\n" % header) for header in response.raw_headers) <= MAX_BINARY_HEADERS:
            return response
    return reply(_structured(given, content), media_type=STRUCTURED)


def _translate(event: Json, lease_seconds: float) -> tuple[dict[str, Value], Data]:
    headers: dict[str, str] = event["headers"]
    content = _take_data(headers, event["payload"])
    given: dict[str, Value] = {"specversion": "1.0", "type": _string(event["type"]), **_take_attributes(headers)}
    was_cloudevent = event["id"] == event_id(str(given.get("source")), str(given.get("id")))
    if not was_cloudevent and content.form is None and "datacontenttype" not in given:
        given["datacontenttype"] = "application/json" if _is_json(content.payload) else "text/plain; charset=utf-8"
    if "source" not in given:
        given["source"] = "/clients/" + quote(event["publisher"], safe="")
        given.setdefault("time", event["published_at"])
    given.setdefault("id", _string(event["id"]))
    if event["key"] is not None:
        given["partitionkey"] = _string(event["key"])
    if headers:
        if OTHER_HEADERS in given:
            headers[PREFIX + OTHER_HEADERS] = attributes.as_text(given[OTHER_HEADERS])
        given[OTHER_HEADERS] = json.dumps(headers, separators=(",", ":"))  # In ASCII, so any character is allowed.
    given |= {name: _string(event[field]) for name, field in attributes.OF_FIELDS.items() if field in event}
    return given | {
        "tardislease": event["lease"],
        "tardisleaseseconds": f"{lease_seconds:g}",
        "tardisattempt": event["attempt"],
        "tardisid": _string(event["id"]),
        "tardisseq": str(event["seq"]),  # It outgrows an Integer's 32 bits.
        "tardispublisher": _string(event["publisher"]),
    }, content


def _take_data(headers: dict[str, str], payload: str) -> Data:
    """Pair the payload with its form. Any publisher can set that header, so it counts only if it is true."""
    match headers.get(data.FORM):
        case data.NONE if not payload:
            pass
        case data.BASE64 if _is_base64(payload):
            pass
        case data.JSON if _is_json(payload):
            pass
        case data.MARKED:
            pass
        case _:
            return Data(payload)
    return Data(payload, headers.pop(data.FORM))


def _take_attributes(headers: dict[str, str]) -> dict[str, Value]:
    """Remove and return the headers that make valid attributes. Of two with the same name, the prefixed one wins."""
    taken: dict[str, Value] = {}
    for header in sorted(headers, key=lambda header: not header.startswith(PREFIX)):
        name = _ATTRIBUTE_OF.get(header, header.removeprefix(PREFIX))
        by_accident = name == header and name in attributes.RULES
        if not (
            by_accident
            or name in taken
            or name in attributes.NOT_IN_HEADERS
            or attributes.fault_in(name, headers[header])
        ):
            taken[name] = headers.pop(header)
    literals = {
        name: None if name in attributes.RULES else attributes.as_literal(str(taken.get(name)))
        for name in headers.get(attributes.LITERALS, "").split(maxsplit=MAX_HEADERS)
    }
    if literals and None not in literals.values():
        del headers[attributes.LITERALS]
        taken |= {name: value for name, value in literals.items() if value is not None}
    return taken


def _structured(given: dict[str, Value], content: Data) -> dict[str, Any]:
    """Make the JSON form of a CloudEvent. Bytes of no stated type stay bytes: as `data` they would count as JSON."""
    content_type = str(given.get("datacontenttype", "application/json" if content.form == data.JSON else ""))
    if content.form == data.NONE:
        return given
    if content_type and content.form != data.BASE64:
        if not data.declares_json(content_type):
            return {**given, "data": content.payload}
        if _is_json(content.payload):
            return {**given, "data": orjson.Fragment(content.payload)}
    return {**given, "data_base64": b64encode(data.to_bytes(content, content_type)[0]).decode()}


def _binary(given: dict[str, Value], content: Data) -> Response:
    declared = given.get("datacontenttype", "application/json" if content.form == data.JSON else None)
    body, content_type = data.to_bytes(content, None if declared is None else str(declared))
    headers = {
        PREFIX + name: quote(attributes.as_text(value), _SAFE_IN_HEADERS)
        for name, value in given.items()
        if name != "datacontenttype"
    }
    return Response(body, headers=headers | ({"content-type": content_type} if content_type else {}))


def _string(name: str) -> str:
    """Percent-encode Unicode's noncharacters, which a name may hold and an attribute may not."""
    return re.sub(attributes.NOT_IN_STRINGS, lambda found: quote(found[0]), name)


def _is_json(payload: str) -> bool:
    """Whether a payload is JSON within the limits of a body, so that it cannot make a whole batch unreadable."""
    try:
        encode(decode_text(payload))
    except Refusal:
        return False
    return True


def _is_base64(payload: str) -> bool:
    try:
        b64decode(payload, validate=True)
    except ValueError:
        return False
    return True
