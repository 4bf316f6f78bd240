"""A built-in step whose effect has happened, or may have, does not fail."""

import asyncio
import json
import sqlite3
from contextlib import closing

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as LoopbackServer
from psycopg_pool import ConnectionPool

from tardis_client.flows import Flow
from tests.harness import PATIENCE


@pytest.fixture
async def site():
    """It gives each of `answers` in turn: a status, a JSON text, or with None no answer. The last one repeats."""

    async def answer(request):
        given = server.answers.pop(0) if len(server.answers) > 1 else server.answers[0]
        if given is None:
            await asyncio.Event().wait()
        return web.Response(status=given) if isinstance(given, int) else web.json_response(text=given)

    application = web.Application()
    application.router.add_post("/", answer)
    async with LoopbackServer(application, host="127.0.0.1") as server:
        server.step = {"run": "http@1", "props": {"url": f"http://127.0.0.1:{server.port}/", "json": {}}}
        yield server


async def ended(app, flow, **props):
    return await app.result(flow, await app.start(flow, props), timeout=PATIENCE)


@pytest.mark.parametrize(
    ("answers", "status"),
    [
        ([None, 409, 200], "done"),
        ([504, 409], "parked"),
        ([None], "parked"),
        ([409], "failed"),
        ([503, 409], "failed"),
        ([503], "failed"),
    ],
)
async def test_a_request_that_may_be_going_through_is_tried_again_or_parks_the_run(app, site, answers, status):
    site.answers = answers
    flow = Flow("f", start="book").step("book", run="do@1", next="charge")
    app.add(flow.step("charge", **site.step, timeout=0.3 if None in answers else 60, backoff=0, max_attempts=3))
    async with app:
        run = await ended(app, flow)
    assert (run.status, "undo book" in app.calls) == (status, status == "failed")
    assert ("may have had its effect" in (run.error or "")) == (status == "parked")


async def test_any_answer_to_a_request_that_succeeded_is_kept_in_some_form(app, site):
    task = app.add(Flow("task", start="a").step("a", **site.step, into="reply"))
    items = app.add(Flow("items", start="a").map("a", over="n", **site.step, into="reply"))
    cyrillic = json.dumps("ж" * 30_000, ensure_ascii=False)
    async with app:
        for body in ('{"a": NaN}', "[1e999]", "[" * 63 + "]" * 63, "[" * 5000 + "]" * 5000):
            site.answers = [body]
            assert (await ended(app, task)).props["reply"] == {"status": 200, "body": body}
            assert (await ended(app, items, n=1)).status == "done"
        site.answers = [cyrillic]
        [item], full = (await ended(app, items, n=1)).props["reply"], await ended(app, task, filler="x" * 690_000)
    assert item["truncated"] and len(item["body"]) > 10_000 and cyrillic.startswith(item["body"])
    assert (full.status, full.props["reply"]["truncated"]) == ("done", True)


async def test_sql_whose_result_cannot_be_kept_is_rolled_back(app, tmp_path):
    with closing(sqlite3.connect(tmp_path / "db", check_same_thread=False)) as database:
        database.execute("CREATE TABLE t (text)")
        app.resource("db")(lambda: database)
        query = {"query": "INSERT INTO t VALUES (hex(zeroblob(400000))) RETURNING text"}
        flow = app.add(Flow("f", start="a").step("a", run="sql@1", uses=["db"], props=query))
        async with app:
            assert "rolled back" in (await ended(app, flow)).error
        assert database.execute("SELECT count(*) FROM t").fetchone() == (0,)


@pytest.mark.parametrize("given", ["", "getconn", "connection"])
async def test_sql_takes_a_pool_in_any_form_and_keeps_every_value(app, postgres, given):
    query = "SELECT 1 AS id, 2 AS id, interval '90 s' AS i, 'NaN'::float AS f, 'a'::bytea AS b, '::1'::inet AS n"
    with ConnectionPool(postgres.url(), min_size=1, timeout=3) as pool:
        app.resource("db")(lambda: getattr(pool, given) if given else pool)
        flow = Flow("f", start="a").map("a", over="n", run="sql@1", uses=["db"], props={"query": query}, into="all")
        app.add(flow)
        async with app:
            run = await ended(app, flow, n=3)
    row = {"id": 1, "id_2": 2, "i": 90.0, "f": "nan", "b": "YQ==", "n": "::1"}
    assert run.props["all"] == [{"rows": [row], "count": 1}] * 3


async def test_a_step_whose_result_is_of_no_use_is_not_said_to_have_failed(app):
    app.step("odd@1", undo="undo@1")(lambda ctx: 7)
    flow = app.add(Flow("f", start="a").step("a", run="odd@1"))
    async with app:
        run = await ended(app, flow)
    assert [entry.what for entry in run.history] == ["started", "entered", "unusable", "undoing", "undone", "failed"]
