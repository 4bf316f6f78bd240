import asyncio
import json
import re
import subprocess
import sys
import urllib.request

import jsonschema
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from openapi_spec_validator import validate
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks
from starlette.routing import WebSocketRoute

from tardis.config import Settings
from tardis.engine.engine import Engine
from tardis.web.access import Access
from tardis.web.app import create_app
from tardis.web.openapi.document import ON_REQUEST
from tardis.web.routes.table import ENDPOINTS, STREAM
from tardis_client.flows import App
from tests.harness import PATIENCE, wait_for
from tests.web.peers import Node, dial, head, response_on

TOKEN = "the-admin-token-of-this-test"
SETTINGS = {"auth_admin_token": TOKEN, "token": TOKEN, "delivery_retry_first": "5m"}
AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}
ALL = [operation for some in ENDPOINTS.values() for operation in some]
ENDING = [operation for operation in ALL if operation.media_type != STREAM]
OF_FLOWS = [operation for operation in ALL if operation.path.startswith("/v1/apps/")]
CONFORMS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture(scope="module")
def document(shared_router):
    return shared_router.call("/openapi.json", token="")


@pytest.fixture(scope="module")
def api(document, shared_router):
    schema = schemathesis.openapi.from_dict(document)
    schema.config.update(base_url=shared_router.url)
    schema.config.checks.negative_data_rejection.expected_statuses = ["400", "401", "404", "413"]
    return schema


def busy_client(router, name):
    """A client id with an event that is acked, dead, backing off, in flight, blocked, delayed and waiting."""
    router.pull(name, name)
    router.publish(name, "the payload", id=name, headers={"a": "b"})
    for key in (None, None, "k", None, "k"):
        router.publish(name, "the payload", key=key)
    router.publish(name, "the payload", delay=3600)
    dead, acked, _, failing, _ = router.pull(name, name, max=5)
    router.ack(name, [acked])
    router.call(f"/v1/clients/{name}/nack", {"leases": [dead["lease"]], "reject": True, "error": "no"})
    router.call(f"/v1/clients/{name}/nack", {"leases": [failing["lease"]]})
    router.publish(name, "the payload")


def assert_fits(document, schema, value):
    jsonschema.Draft202012Validator(schema | {"components": document["components"]}).validate(value)


def content_of(document, operation):
    method, path = operation.method, operation.path
    success = document["paths"][path][method.lower()]["responses"]["200"]
    return success["content"] | success.get(ON_REQUEST, {})


def opened(router, path, body=None, **headers):
    request = urllib.request.Request(router.url + path, body, AUTHORIZED | headers)
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE)


def test_the_document_is_valid_openapi(document):
    validate(document)


def test_the_document_has_every_route_and_no_other(document):
    defaults, served = Settings(), set()
    for route in create_app(Engine.build(defaults, store=None), Access(defaults.auth)).app.routes:
        if not isinstance(route, WebSocketRoute):
            served |= {(method.lower(), route.path_format) for method in route.methods - {"HEAD"}}
    assert {(method, path) for path, methods in document["paths"].items() for method in methods} == served


def test_a_route_needs_a_token_just_when_the_document_says_so(document, api):
    for operation in ALL:
        method, path = operation.method, operation.path
        values = dict.fromkeys(re.findall("{(.*?)}", path), "main.js")
        case = api[path][method].Case(path_parameters=values)
        response = case.call_and_validate(checks=CONFORMS)
        needs_token = document["paths"][path][method.lower()].get("security", document["security"])
        assert response.status_code == (401 if needs_token else 200), operation.route


def test_a_wrong_method_is_told_every_method_that_the_path_takes(shared_router, document):
    for path, methods in document["paths"].items():
        request = head("PUT", re.sub("{.*?}", "main.js", path), AUTHORIZED)
        with dial(shared_router, request) as peer, response_on(peer) as response:
            assert response.status == 405
            assert set(response.headers["allow"].lower().split(", ")) - {"head"} == methods.keys(), path


def test_nothing_of_the_document_is_made_or_imported_at_the_start():
    code = "import sys, tardis.server.server; print([name for name in sys.modules if 'web.openapi' in name])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


async def test_the_routes_of_flows_give_their_described_answers(shared_router, api):
    flow = {"name": "f", "start": "w", "steps": {"w": {"kind": "wait", "signals": {"go": "end"}, "timeout": 60}}}
    text = {"text": json.dumps(flow)}
    bodies = {"checkFlow": text, "deployFlow": text | {"version": 0}, "previewRequest": {"kind": "cancel", "key": "k"}}
    bodies |= {name: {"version": number} for number, name in enumerate(["stopFlow", "resumeFlow", "handOverFlow"], 1)}
    async with App("shop", url=shared_router.url, token=TOKEN) as app:
        await app.ready()
        for operation in OF_FLOWS:
            if operation.name == "getRun":
                await app.start("f", key="k", wait=True)
                await app.retry("f", "k", wait=False)
            values = {
                name: value
                for name, value in (("app", "shop"), ("flow", "f"), ("key", "k"))
                if f"{{{name}}}" in operation.path
            }
            body = {"body": bodies[operation.name], "media_type": "application/json"} if operation.takes else {}
            case = api[operation.path][operation.method].Case(path_parameters=values, **body)
            response = await asyncio.to_thread(case.call_and_validate, headers=AUTHORIZED, checks=CONFORMS)
            assert response.status_code == 200, response.text


@pytest.mark.parametrize("operation", [each for each in ENDING if each not in OF_FLOWS], ids=lambda each: each.name)
def test_a_good_request_succeeds_with_the_described_answer(shared_router, api, name, operation):
    busy_client(shared_router, name)
    if operation.name == "history":
        wait_for(lambda: shared_router.call("/v1/status/history")["samples"])
    method, path = operation.method, operation.path
    values = {key: "main.js" if key == "file" else name for key in re.findall("{(.*?)}", path)}
    bodies = {
        "publish": [{"type": name, "payload": {}}],
        "pull": {"types": [name]},
        "unsubscribe": {"types": ["other"]},
        "remove": {"dry_run": True},
    } | {verb: {"leases": ["unknown"]} for verb in ("ack", "extend", "nack", "release")}
    if operation.name == "unsubscribe":
        with Node(shared_router, TOKEN) as node:
            node.greet(name).ask("declare", subscriptions=[{"type": "other"}])
            node.ask("goodbye")
    if "Schedule" in operation.name or operation.name == "client":
        with Node(shared_router, TOKEN) as node:
            hourly = {"type": f"schedule.{name}.{name}", "schedule": {"every": "1h"}, "rate": "1/s"}
            node.greet(name).ask("declare", subscriptions=[hourly], limits={"max_in_flight": 9})
            node.ask("goodbye")
        shared_router.call(f"/v1/clients/{name}/schedules/{name}/run", {})
    if operation.name == "commit" or "State" in operation.name:
        shared_router.publish(name, key=name)
        [event] = [event for event in shared_router.pull(name, name, max=5) if event["key"] == name]
        change = {"head": "h", "set": [["a", "b"]], "labels": ["l"], "keep": 60}
        bodies["commit"] = {"lease": event["lease"], "emit": [{"type": name, "payload": {}}], "state": change}
        if operation.name != "commit":
            shared_router.call(f"/v1/clients/{name}/commit", bodies["commit"])
    if operation.name == "confirm":
        values["id"] = shared_router.call(f"/v1/clients/{name}/dead/resend", {"dry_run": True})["plan"]
    if operation.name == "resume":
        shared_router.call(f"/v1/clients/{name}/pause", {})
    body = {"body": bodies.get(operation.name, {}), "media_type": "application/json"} if method == "POST" else {}
    case = api[path][method].Case(path_parameters=values, **body)
    response = case.call_and_validate(headers=AUTHORIZED, checks=CONFORMS)
    assert response.status_code == 200, response.text


def test_streams_progress_and_cloudevents_have_their_described_shapes(shared_router, document, name):
    busy_client(shared_router, name)
    for operation in ALL:
        path, content = (
            operation.path.format(client=name, id="", key="", file="", name="", app="", flow=""),
            content_of(document, operation),
        )
        if operation.media_type == STREAM:
            with opened(shared_router, path) as stream:
                messages = (json.loads(line[5:]) for line in stream if line.startswith(b"data:"))
                for _ in range(2):
                    assert_fits(document, content[STREAM]["schema"], next(messages))
                    shared_router.publish(name)
        elif operation.is_job:
            body = b'{"dry_run": true}'
            if operation.name == "confirm":
                path, body = path + shared_router.call(f"/v1/clients/{name}/dead/resend", body)["plan"], b"{}"
            with opened(shared_router, path, body, Accept="application/x-ndjson") as lines:
                schema = content[lines.headers["content-type"]]["schema"]
                steps = [json.loads(line) for line in lines]
                assert_fits(document, {"items": schema, "minItems": 1}, steps)
        elif operation.name == "pull":
            for mode in ("structured", "batch"):
                shared_router.publish(name)
                body = json.dumps({"types": [name], "cloudevents": mode, "wait": 20}).encode()
                with opened(shared_router, path, body) as answer:
                    schema = content[answer.headers["content-type"]]["schema"]
                    assert_fits(document, schema | {"minItems": 1}, json.load(answer))


@pytest.mark.parametrize("operation", [o for o in ENDING if o.takes], ids=lambda operation: operation.name)
def test_generated_requests_get_described_answers_and_bad_ones_are_refused(shared_router, api, name, operation):
    busy_client(shared_router, name)
    method, path = operation.method, operation.path
    for mode in GenerationMode:

        @settings(max_examples=8, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(api[path][method].as_strategy(generation_mode=mode))
        def check(case):
            is_good = case.meta.generation.mode == GenerationMode.POSITIVE
            if is_good and "client" in path:  # A made-up id would only ever be not found.
                case.path_parameters["client"] = name
            if operation.name == "pull" and isinstance(case.body, dict):
                wait = case.body.get("wait")
                if type(wait) in (int, float) and 0 < wait <= 25:
                    case.body["wait"] = 0
            case.call_and_validate(headers=AUTHORIZED, checks=[*CONFORMS, checks.negative_data_rejection])

        check()
