"""Events as signed webhooks, in the form that Standard Webhooks describes."""

import base64
import hashlib
import hmac
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

import orjson

from tardis_client import Event
from tardis_client.protocol import Invalid

SECRET_VARIABLE = "TARDIS_WEBHOOK_SECRET"
SECRET_SIZES = range(24, 65)
_MAKE_ONE = 'make one with: echo "whsec_$(openssl rand -base64 32)"'
_TRACE_HEADERS = ("traceparent", "tracestate")


class Message(NamedTuple):
    """A webhook. It is the same at every attempt."""

    id: str
    body: bytes

    def headers(self, secrets: Sequence[bytes], now: float) -> dict[str, str]:
        """The headers of an attempt at this time, with a signature for each secret."""
        signed = b"%b.%d.%b" % (self.id.encode(), now, self.body)
        signatures = (base64.b64encode(hmac.digest(secret, signed, "sha256")).decode() for secret in secrets)
        return {
            "Content-Type": "application/json",
            "webhook-id": self.id,
            "webhook-timestamp": str(int(now)),
            "webhook-signature": " ".join(f"v1,{signature}" for signature in signatures),
        }


def of_event(event: Event) -> Message:
    """Its id is the event's, percent-encoded. A dot is encoded too, since dots part the fields that are signed."""
    return Message(quote(event.id, safe=":").replace(".", "%2E"), orjson.dumps(_fields(event), option=orjson.OPT_UTC_Z))


def of_batch(events: Sequence[Event]) -> Message:
    digest = hashlib.sha256(orjson.dumps([event.id for event in events])).hexdigest()
    return Message(f"batch_{digest[:32]}", orjson.dumps(list(map(_fields, events)), option=orjson.OPT_UTC_Z))


def read_secrets(text: str) -> list[bytes]:
    """The keys in the variable's text, which has several while one replaces another. No error repeats any of it."""
    if not text.split():
        raise Invalid(f"set {SECRET_VARIABLE} to the secret that the receiver has; {_MAKE_ONE}")
    encoded = [word.removeprefix("whsec_").rstrip("=") for word in text.split()]
    try:
        secrets = [base64.b64decode(word + "=" * (-len(word) % 4), validate=True) for word in encoded]
    except ValueError:
        raise Invalid(f"{SECRET_VARIABLE} is not whsec_ and then base64; {_MAKE_ONE}") from None
    if any(len(secret) not in SECRET_SIZES for secret in secrets):
        raise Invalid(f"{SECRET_VARIABLE} must encode {SECRET_SIZES[0]} to {SECRET_SIZES[-1]} bytes; {_MAKE_ONE}")
    return secrets


def _fields(event: Event) -> dict[str, object]:
    headers = {name: value for name, value in event.headers.items() if name not in _TRACE_HEADERS}
    optional = {name: value for name, value in (("key", event.key), ("headers", headers)) if value}
    return {"id": event.id, "type": event.type, "timestamp": event.published_at, **optional, "data": _data(event)}


def _data(event: Event) -> object:
    """A JSON object or array as it was published, digit for digit. Any other payload is a string."""
    try:
        is_json = isinstance(orjson.loads(event.payload), dict | list)
    except ValueError:
        is_json = False
    return orjson.Fragment(event.payload) if is_json else event.payload
