"""`http@1`, the built-in step that makes an HTTP request."""

import json
import re
from contextlib import AsyncExitStack, suppress
from typing import Any
from urllib.parse import quote

import aiohttp
from yarl import URL

from tardis_client import Reject, Retry
from tardis_client.flows._builtin.references import look_up, resolve
from tardis_client.flows._builtin.room import check_fits
from tardis_client.flows._values import Json, encode
from tardis_client.flows.context import Context

MAX_ANSWER = 100 * 1024
METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
LONGEST_RETRY_AFTER = 86400

_PLACE = re.compile(r"\{([^{}]+)\}")
_URL = re.compile(r"https?://[^/?#{}\s]+([/?].*)?")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_CONTROL = re.compile("[\x00-\x1f\x7f]")


def check(settings: Json, step: Json) -> None:
    url = settings.get("url")
    if not isinstance(url, str) or not _URL.fullmatch(url):
        raise ValueError("props.url must begin with http:// or https:// and a host, with any {property} after that")
    URL(url)
    if settings.get("method", "GET") not in METHODS:
        raise ValueError(f"props.method must be one of {', '.join(METHODS)}")
    for table in ("query", "headers"):
        if not isinstance(settings.get(table, {}), dict) or "$" in settings.get(table, {}):
            raise ValueError(f"props.{table} must be a table of names and values")
    for name in settings.get("headers", {}):
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError(f"{name!r:.60} cannot be a header's name")
    if len(step.get("uses", ())) > 1:
        raise ValueError("it uses one resource at most, an aiohttp.ClientSession")


async def request(context: Context) -> Json:
    """Make one HTTP request, and give its "status" and "body"."""
    settings = context.settings
    # Percent-encoding survives this: yarl decodes only what has no meaning in that part of a URL.
    url = URL(_PLACE.sub(lambda place: _segment(look_up(context, place[1])), settings["url"]))
    url = url.extend_query({name: _text(value) for name, value in resolve(context, settings.get("query", {})).items()})
    headers = {"Idempotency-Key": context.effect_id}
    body = None
    if "json" in settings:
        body, headers["Content-Type"] = encode(resolve(context, settings["json"])), "application/json"
    for name, value in resolve(context, settings.get("headers", {})).items():
        headers[name] = _text(value)
        if _CONTROL.search(headers[name]):
            raise Reject(f"the value of the header {name} has a control character")
    method = settings.get("method", "GET" if body is None else "POST")
    async with AsyncExitStack() as stack:
        session = next(iter(context.resources.values()), None)
        session = session or await stack.enter_async_context(aiohttp.ClientSession(timeout=aiohttp.ClientTimeout()))
        context.in_doubt = method not in ("GET", "HEAD")
        try:
            async with session.request(method, url, headers=headers, data=body, allow_redirects=False) as response:
                return await _answer(context, f"{method} {url.host}{url.raw_path}", response)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError):
            context.in_doubt &= context.is_repeat
            raise


async def _answer(context: Context, what: str, response: aiohttp.ClientResponse) -> Json:
    data = b""
    while len(data) <= MAX_ANSWER and (more := await response.content.read(MAX_ANSWER)):
        data += more
    try:
        text = data[:MAX_ANSWER].decode(response.charset or "utf-8", errors="replace")
    except LookupError:
        text = data[:MAX_ANSWER].decode(errors="replace")
    if not 200 <= response.status < 300:
        raise _failure(context, f"{what} answered {response.status}: {text[:200]}", response)
    # The request has had its effect, so no answer is a failure: what cannot be kept as JSON is kept as text, or cut.
    result: Json = {"status": response.status, "body": text} | ({"truncated": True} if len(data) > MAX_ANSWER else {})
    if response.content_type.endswith("json") and "truncated" not in result:
        with suppress(ValueError, RecursionError):
            check_fits(context, parsed := result | {"body": json.loads(text)})
            return parsed
    while result["body"]:
        with suppress(ValueError):
            check_fits(context, result)
            break
        result |= {"body": result["body"][: len(result["body"]) * 3 // 4], "truncated": True}
    return result


def _failure(context: Context, error: str, response: aiohttp.ClientResponse) -> Exception:
    # To a repeated Idempotency-Key, 409 says that the first request is still being worked on.
    is_running = response.status == 409 and context.is_repeat
    if response.status < 500 and response.status not in (408, 425, 429) and not is_running:
        context.in_doubt = False
        return Reject(error)
    context.in_doubt &= context.is_repeat or response.status == 504
    after = response.headers.get("Retry-After", "")
    return Retry(error, after=min(int(after[:9]), LONGEST_RETRY_AFTER) if after.isdecimal() else None)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else encode(value)


def _segment(value: Any) -> str:
    if (text := _text(value)) in ("", ".", ".."):
        raise Reject(f"{text!r} cannot be put into a URL: it would change the path")
    return quote(text, safe="")
