"""The OpenAPI document, built from the table of routes and their models.

A success has one media type, because a generated client types its answer as the union of all. Those that a caller gets
only by asking for them are under `ON_REQUEST`, which generators pass over.
"""

from pydantic import BaseModel

from tardis import __version__
from tardis.errors import STATUS
from tardis.web.cloudevents import attributes
from tardis.web.cloudevents.incoming import BATCH, STRUCTURED
from tardis.web.middleware import is_public
from tardis.web.openapi import answers, flow_answers, history_answers
from tardis.web.openapi.schemas import CLIENT_ID, NAME, Schema, ref, schemas_of
from tardis.web.routes.streams import LINES
from tardis.web.routes.table import ENDPOINTS, JSON, STREAM, Endpoint
from tardis_client.protocol import MAX_BATCH

ON_REQUEST = "x-content-on-request"

_UNMODELLED = {JSON: {"type": "object", "additionalProperties": True}}
_SIMPLE_NAME = {"type": "string", "pattern": "^[A-Za-z0-9_-]{1,48}$"}
_IN_PATHS = {
    "client": CLIENT_ID,
    "app": _SIMPLE_NAME,
    "flow": _SIMPLE_NAME,
    "id": NAME,
    "key": NAME,
    "name": NAME,
    "file": {"type": "string", "minLength": 1, "examples": ["main.js"]},
}


def document() -> Schema:
    endpoints = [(group.tag, endpoint) for group, some in ENDPOINTS.items() for endpoint in some]
    shapes = [shape for _, endpoint in endpoints for shape in (endpoint.takes, _answer(endpoint)) if shape]
    schemas = schemas_of(dict.fromkeys([*shapes, answers.Refusal, answers.Progress]))
    paths: dict[str, Schema] = {}
    queries = set()
    for tag, endpoint in endpoints:
        method, path = endpoint.method, endpoint.path
        described = {"tags": [tag], **_describe(endpoint, path)}
        if endpoint.takes and method != "POST":
            queries.add(endpoint.takes.__name__)
            described["parameters"] += _query(schemas[endpoint.takes.__name__])
        elif endpoint.takes:
            required = "required" in schemas[endpoint.takes.__name__]
            described["requestBody"] = {"required": required, "content": {JSON: {"schema": ref(endpoint.takes)}}}
        paths.setdefault(path, {})[method.lower()] = described
    _complete_publish(paths["/v1/events"]["post"])
    _complete_pull(paths["/v1/clients/{client}/pull"]["post"])
    return {
        "openapi": "3.1.0",
        "info": {
            "title": "Tardis",
            "version": __version__,
            "description": "An event router. Answers may gain fields. The WebSocket at `/v1/ws` is not described here.",
        },
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": {name: schema for name, schema in schemas.items() if name not in queries},
            "responses": {f"Refused{status}": _refusal(status) for status in sorted(set(STATUS.values()))},
            "securitySchemes": {
                "token": {"type": "http", "scheme": "bearer", "description": "Needed if the router has tokens."}
            },
        },
    }


def _answer(endpoint: Endpoint) -> type[BaseModel] | None:
    return (vars(answers) | vars(history_answers) | vars(flow_answers))[endpoint.answer] if endpoint.answer else None


def _describe(endpoint: Endpoint, path: str) -> Schema:
    statuses = {400, 403, 405, 413, 429, 500, 503}
    statuses |= set() if is_public(path) else {401}
    statuses |= {404} if "{" in path else set()
    statuses |= {408, 409, 507} if endpoint.method != "GET" else set()
    refusals = {str(status): {"$ref": f"#/components/responses/Refused{status}"} for status in sorted(statuses)}
    return {
        "operationId": endpoint.name,
        "summary": endpoint.summary,
        **({"security": []} if is_public(path) else {}),
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": schema}
            for name, schema in _IN_PATHS.items()
            if f"{{{name}}}" in path
        ],
        "responses": {"200": _success(endpoint), **refusals},
    }


def _success(endpoint: Endpoint) -> Schema:
    if (answer := _answer(endpoint)) is None:
        schema = _UNMODELLED.get(endpoint.media_type, {"type": "string"})
        return {"description": "The content.", "content": {endpoint.media_type: {"schema": schema}}}
    success: Schema = {"description": "Done.", "content": {endpoint.media_type: {"schema": ref(answer)}}}
    if endpoint.media_type == STREAM:
        success["description"] = "Server-sent events. The schema is that of each one's `data`."
    if endpoint.is_job:
        success["description"] = f"The result. With `Accept: {LINES}`, lines of `Progress` and then it or a `Refusal`."
        success[ON_REQUEST] = {LINES: {"schema": {"anyOf": [ref(answers.Progress), ref(answer), ref(answers.Refusal)]}}}
    return success


def _refusal(status: int) -> Schema:
    codes = " or ".join(f"`{code}`" for code in STATUS if STATUS[code] == status)
    return {"description": f"Refused as {codes}.", "content": {JSON: {"schema": ref(answers.Refusal)}}}


def _query(model: Schema) -> list[Schema]:
    """Turn a model's schema into query parameters. A query string has no null: a parameter is left out instead."""
    parameters = []
    for name, field in model["properties"].items():
        schema = field["anyOf"][0] if "anyOf" in field else field
        parameters.append(
            {"name": name, "in": "query", "required": name in model.get("required", ()), "schema": schema}
        )
    return parameters


def _array(item: Schema) -> Schema:
    return {"type": "array", "items": item, "maxItems": MAX_BATCH}


def _complete_publish(publish: Schema) -> None:
    content = publish["requestBody"]["content"]
    for one in (content[JSON], publish["responses"]["200"]["content"][JSON]):
        one["schema"] = {"oneOf": [one["schema"], _array(one["schema"])]}
    content |= {STRUCTURED: {"schema": ref("CloudEvent")}, BATCH: {"schema": _array(ref("CloudEvent"))}}
    headers = ", ".join(f"`{attributes.PREFIX}{name}`" for name in attributes.REQUIRED)
    publish["description"] = (
        f"An array gets an array of receipts. A request with the headers {headers} is a CloudEvent in binary mode: "
        "its body is the data, of any content type."
    )
    about = "The client id of events that name no publisher."
    publish["parameters"].append({"name": "publisher", "in": "query", "description": about, "schema": CLIENT_ID})


def _complete_pull(pull: Schema) -> None:
    leased = ref("LeasedCloudEvent")
    pull["responses"]["200"][ON_REQUEST] = {STRUCTURED: {"schema": leased}, BATCH: {"schema": _array(leased)}}
    headers = ", ".join(f"`{attributes.PREFIX}{name}`" for name in (*attributes.REQUIRED, *attributes.OF_DELIVERY))
    pull["description"] = (
        "The body may also have `cloudevents`, which changes the form of the answer. With `structured` that is one "
        "`LeasedCloudEvent`, and with `batch` an array of them. With `binary` it is one event's data, with the headers "
        f"{headers}. If no event came, `structured` and `binary` answer 204."
    )
