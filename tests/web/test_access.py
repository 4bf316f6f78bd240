"""Who is let in, and to do what."""

import json
import signal
import socket
import stat
import subprocess
import tomllib
from unittest.mock import ANY

import pytest

from tardis.config import Settings
from tardis.engine.engine import Engine
from tardis.server.server import open_store
from tardis.web.access import Access
from tardis.web.app import create_app
from tardis_client import CannotConnect, Client
from tests.harness import PATIENCE, TARDIS, environment, wait_for
from tests.web.peers import (
    HANDSHAKE,
    Node,
    answer_on,
    dial,
    exchange,
    head,
    hello,
    post,
    receive_until,
    refusal,
    response_on,
    tardis_after,
    token_block,
)

ADMIN, SHOP, BILLING, VIEWER = (f"{name}-5f1c9e0b7a2d4c68" for name in ("admin", "shop", "billing", "viewer"))
BLOCKS = {
    ADMIN: token_block(ADMIN, admin=True),
    SHOP: token_block(SHOP, clients=["shop"], publish=["order.*"]),
    BILLING: token_block(BILLING, clients=["billing", "billing-*"], subscribe=["order.*"]),
    VIEWER: token_block(VIEWER, view=True),
}
UNAUTHORIZED, FORBIDDEN = (401, "unauthorized"), (403, "forbidden")
ORDER = {"type": "order.placed", "payload": ""}


@pytest.fixture
def guarded(start_router):
    """A router with tokens. Whatever the test does, none of them may reach its output or its files."""
    router = start_router(toml="".join(BLOCKS.values()), token=ADMIN, log_level="debug")
    yield router
    router.kill()
    for path in router.folder.rglob("*"):
        assert not path.is_file() or b"5f1c9e0b7a2d4c68" not in path.read_bytes(), path


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def reload(router, toml):
    reloads = router.log.count("tokens ")
    (router.folder / "application.toml").write_text(toml)
    router.process.send(signal.SIGHUP)
    wait_for(lambda: router.log.count("tokens ") > reloads)


def tardis(folder, *arguments, **variables):
    return subprocess.run(
        [*TARDIS, *arguments], cwd=folder, env=environment(**variables), capture_output=True, text=True, timeout=60
    )


def test_without_tokens_no_other_site_reaches_http_the_stream_or_the_websocket(router):
    own = f"localhost:{router.port}"
    for path, extra, accepted in [("/v1/status", {}, 200), ("/v1/status/stream", {}, 200), ("/v1/ws", HANDSHAKE, 101)]:
        for headers in [{"Host": own}, {"Host": "[::1]:80"}, {"Host": own, "Origin": f"http://{own}"}]:
            with dial(router, head("GET", path, extra | headers)) as peer:
                assert response_on(peer).status == accepted
        for headers in [
            {"Host": "shop.example"},
            {"Host": "shop.example", "Origin": "http://shop.example"},
            {"Host": "127.0.0.1.example"},
            {"Host": "["},
            {"Host": ""},
            {"Host": own, "Origin": "https://shop.example"},
            {"Host": own, "Origin": "http://localhost:1"},
            {"Host": own, "Origin": "null"},
        ]:
            assert refusal(exchange(router, head("GET", path, extra | headers))) == FORBIDDEN, (path, headers)
    assert refusal(router.request("/v1/events", ORDER, headers={"Origin": "https://shop.example"})) == FORBIDDEN
    assert router.status()["totals"]["published"] == 0


async def test_every_route_but_the_page_and_the_probes_needs_a_token_with_rights(start_router, tmp_path):
    """The routes are read from the application, so one that is added later is tried too."""
    nobody = "nobody-5f1c9e0b7a2d4c68"
    router = start_router(toml=token_block(nobody) + BLOCKS[ADMIN], token=ADMIN)
    router.pull("x", "t")
    router.publish("t", id="x")
    settings = Settings.model_validate({"storage": {"data_dir": tmp_path / "unused"}})
    unused = Engine.build(settings, store := open_store(settings))
    routes = create_app(unused, Access(settings.auth)).app.routes
    store.close()
    tried = [
        (method, route.path_format.format(**dict.fromkeys(route.param_convertors, "x")))
        for route in routes
        for method in getattr(route, "methods", set()) - {"HEAD"}
        if route.path_format not in ("/", "/page/{file}", "/healthz", "/livez", "/openapi.json")
    ]
    assert ("POST", "/v1/clients/x/ack") in tried
    for method, path in tried:
        body = (ORDER if path == "/v1/events" else {}) if method == "POST" else None
        # To a token that may not see it, an event does not exist. Nor does another token's plan.
        unseen = dict.fromkeys(("/v1/events/x", "/v1/stories/x"), (404, "not_found"))
        no_right = (unseen | {"/v1/plans/x": (409, "stale_plan")}).get(path, FORBIDDEN)
        for token, expected in [("", UNAUTHORIZED), (nobody + "x", UNAUTHORIZED), (nobody, no_right)]:
            assert refusal(router.request(path, body, method=method, token=token)) == expected, path
    assert refusal(exchange(router, head("GET", "/v1/ws", HANDSHAKE))) == UNAUTHORIZED
    for path in ("/", "/healthz", "/livez", "/openapi.json"):
        with dial(router, head("GET", path)) as peer:
            assert response_on(peer).status == 200


async def test_only_a_bearer_header_lets_in_and_no_refusal_repeats_it(guarded):
    stored_hash = tomllib.loads(BLOCKS[ADMIN])["auth"]["tokens"][0]["hash"]
    for path, headers in [
        (f"/v1/status?token={ADMIN}", {}),
        ("/v1/status", {"Cookie": f"token={ADMIN}"}),
        ("/v1/status", {"Authorization": f"Basic {ADMIN}"}),
        ("/v1/status", bearer(ADMIN + "\xff")),
        ("/v1/status", bearer(stored_hash)),
        ("/v1/ws", HANDSHAKE | bearer(ADMIN + "x")),
    ]:
        answer = exchange(guarded, head("GET", path, headers))
        assert refusal(answer) == UNAUTHORIZED and ADMIN not in str(answer)
    assert exchange(guarded, head("GET", "/v1/status", {"Authorization": f"bearer  {ADMIN}"}))[0] == 200
    with pytest.raises(CannotConnect, match="does not know this token"):
        async with Client("shop", url=guarded.url, token=SHOP + "x") as shop:
            await shop.publish("order.placed", "", timeout=PATIENCE)


def test_over_http_a_token_does_only_what_it_says(guarded):
    guarded.call("/v1/events", ORDER, token=SHOP)
    (event,) = guarded.call("/v1/clients/billing/pull", {"types": ["order.p*"], "wait": 20}, token=BILLING)["events"]
    assert event["publisher"] == "shop"
    leases = {"leases": [event["lease"]]}
    for token, path, body in [
        (SHOP, "/v1/events", ORDER | {"type": "refund"}),
        (SHOP, "/v1/events", [ORDER, ORDER | {"type": "refund"}]),
        (SHOP, "/v1/events", [ORDER, ORDER | {"publisher": "billing"}]),
        (BILLING, "/v1/events", ORDER | {"publisher": "billing"}),
        (VIEWER, "/v1/events", ORDER),
        (SHOP, "/v1/clients/shop/pull", {"types": ["order.*"]}),
        (BILLING, "/v1/clients/billing/pull", {"types": ["order.*", "order*"]}),
        (BILLING, "/v1/clients/billing/pull", {"types": ["*"]}),
        (BILLING, "/v1/clients/shop/pull", {"types": ["order.*"]}),
        (BILLING, "/v1/clients/billing/unsubscribe", {"types": ["order.p*"], "discard": True}),
        *((token, f"/v1/clients/billing/{op}", leases) for op in ("ack", "nack", "extend") for token in (SHOP, VIEWER)),
        (SHOP, "/v1/status", None),
        (BILLING, "/v1/status/stream", None),
    ]:
        assert refusal(guarded.request(path, body, token=token)) == FORBIDDEN, (token, path, body)
    assert guarded.call("/v1/clients/shop/ack", leases, token=SHOP)["unknown"] == leases["leases"]
    totals = guarded.call("/v1/status", token=VIEWER)["totals"]
    assert (totals["published"], totals["in_flight"], totals["acked"]) == (1, 1, 0)


def test_on_the_websocket_a_token_does_only_what_it_says(guarded):
    guarded.publish("order.placed")
    lease = guarded.pull("billing", "order.*", wait=20)[0]["lease"]
    with Node(guarded, SHOP) as node:
        assert node.exchange(hello("billing"))["error"]["code"] == "forbidden"
    with Node(guarded, SHOP).greet("shop", holding=[lease]) as shop:
        events = [ORDER | {"n": 1}, ORDER | {"n": 2, "type": "refund"}, ORDER | {"n": 3, "publisher": "billing"}]
        assert shop.ask("publish", events=events[:2], atomic=True)["error"]["code"] == "forbidden"
        receipts = shop.ask("publish", events=events)["receipts"]
        assert [receipt.get("error", {}).get("code") for receipt in receipts] == [None, "forbidden", "invalid"]
        for settle in ({"ack": [lease]}, {"release": [lease]}, {"extend": [lease]}, {"nack": [{"lease": lease}]}):
            assert shop.ask("settle", **settle)["unknown"] == [lease]
    with Node(guarded, BILLING).greet("billing-eu") as billing:
        assert billing.ask("declare", subscriptions=[{"type": "*"}])["error"]["code"] == "forbidden"
        assert billing.ask("declare", subscriptions=[], broadcasts=["*"])["error"]["code"] == "forbidden"
        assert billing.ask("declare", subscriptions=[{"type": "order.*"}])["undeclared"] == []
    assert guarded.counts("billing")["in_flight"] == 1


def test_sighup_ends_all_that_a_revoked_token_has_open_and_nothing_else(guarded):
    publish = post("/v1/events", ORDER, bearer(SHOP) | {"Expect": "100-continue"})
    with (
        dial(guarded, publish[:-1]) as upload,
        dial(guarded, head("GET", "/v1/status/stream", bearer(VIEWER))) as stream,
        dial(guarded, post("/v1/clients/billing/pull", {"types": ["order.*"], "wait": 25}, bearer(BILLING))) as pull,
        Node(guarded, SHOP).greet() as revoked,
        Node(guarded, SHOP) as not_greeted,
        Node(guarded, ADMIN).greet(node="kept") as kept,
    ):
        assert upload.recv(100).startswith(b"HTTP/1.1 100") and stream.recv(100).startswith(b"HTTP/1.1 200")
        wait_for(lambda: guarded.counts("billing").get("nodes"))
        newcomer = "newcomer-5f1c9e0b7a2d4c68"
        reload(guarded, BLOCKS[ADMIN] + token_block(newcomer, view=True))

        assert revoked.receive()["op"] == "error"
        assert not_greeted.exchange(hello(node="kept"))["error"]["code"] == "unauthorized"
        assert refusal(answer_on(pull)) == UNAUTHORIZED
        upload.sendall(publish[-1:])
        assert refusal(answer_on(upload)) == UNAUTHORIZED
        receive_until(stream, b"\r\n0\r\n\r\n")  # The last chunk.
        assert kept.ask("ping") == {"op": "reply", "ref": 1, "clock": ANY}
    assert refusal(guarded.request("/v1/events", ORDER, token=SHOP)) == UNAUTHORIZED
    assert guarded.call("/v1/status", token=newcomer)["totals"]["published"] == 0


def test_a_reload_narrows_rights_survives_a_bad_file_and_never_opens_the_router(guarded):
    with dial(guarded, post("/v1/clients/billing/pull", {"types": ["order.*"], "wait": 25}, bearer(BILLING))) as pull:
        wait_for(lambda: guarded.counts("billing").get("nodes"))
        reload(guarded, BLOCKS[ADMIN] + token_block(BILLING, clients=["billing"], subscribe=["order.paid"]))
        assert refusal(answer_on(pull)) == (503, "unavailable")
    assert refusal(guarded.request("/v1/clients/billing/pull", {"types": ["order.*"]}, token=BILLING)) == FORBIDDEN
    for bad in ("[[auth.tokens", f'[[auth.tokens]]\nname = "a"\nhash = "{SHOP}"', BLOCKS[SHOP] * 2):
        reload(guarded, bad)
        assert "the tokens stay as they were" in guarded.log.splitlines()[-1]
        assert guarded.status()
    reload(guarded, "")
    for token in (ADMIN, ""):
        assert refusal(guarded.request("/v1/status", token=token)) == UNAUTHORIZED


def test_the_first_token_ends_what_was_open_without_one(router):
    with Node(router).greet() as node:
        reload(router, BLOCKS[ADMIN])
        assert node.receive()["op"] == "error"
    assert refusal(router.request("/v1/status")) == UNAUTHORIZED


def test_two_variables_give_an_admin_and_a_client_that_only_publishes_and_subscribes(start_router):
    router = start_router(auth_admin_token=ADMIN, auth_client_token=SHOP + "\n", token=SHOP)
    router.publish("anything", publisher="anyone")
    router.ack("other", router.pull("other", "*", wait=20))
    assert refusal(router.request("/v1/status")) == FORBIDDEN
    assert refusal(router.request("/v1/clients/other/unsubscribe", {"types": ["*"], "discard": True})) == FORBIDDEN
    reload(router, "")
    assert router.call("/v1/status", token=ADMIN, headers={"Host": "tardis.example"})["totals"]["acked"] == 1


@pytest.mark.parametrize(
    ("variables", "way_out"),
    [
        ({"TARDIS_SERVER_HOST": "0.0.0.0"}, "set TARDIS_AUTH_ADMIN_TOKEN, or run `tardis token new`"),
        ({"TARDIS_AUTH_ADMIN_TOKEN": "5f1c9e"}, "at least 16"),
        ({"TARDIS_AUTH_ADMIN_TOKEN": ADMIN + "é"}, "use printable ASCII"),
        ({"TARDIS_AUTH_ADMIN_TOKEN": ADMIN, "TARDIS_AUTH_CLIENT_TOKEN": ADMIN}, "give each its own"),
    ],
)
def test_an_unsafe_start_is_refused_in_one_line_with_the_way_out(tmp_path, variables, way_out):
    result = tardis(tmp_path, "serve", "--port", "0", **variables)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and way_out in line and "5f1c9e" not in line
    assert not (tmp_path / "data").exists()


def test_every_answer_forbids_foreign_and_inline_content_and_framing(guarded):
    for path, token in [("/", ""), ("/v1/status", ""), ("/v1/status/stream", ADMIN), ("/nothing", ADMIN)]:
        with dial(guarded, head("GET", path, bearer(token))) as peer:
            headers = response_on(peer).headers
        policy = dict(part.strip().split(" ", 1) for part in headers["Content-Security-Policy"].split(";"))
        assert policy["default-src"] == policy["frame-ancestors"] == policy["base-uri"] == "'none'"
        assert {value for name, value in policy.items() if name.endswith("-src")} == {"'none'", "'self'"}
        assert (headers["X-Content-Type-Options"], headers["Cache-Control"]) == ("nosniff", "no-store")
        assert "Access-Control-Allow-Origin" not in headers


def test_data_is_readable_by_its_owner_only_whatever_the_umask(start_router):
    router = start_router(command=["sh", "-c", 'umask 0; exec "$@"', "sh", *TARDIS])
    router.pull("a", "t")
    router.publish("t")
    assert router.stop() == 0
    paths = [router.data, *router.data.rglob("*")]
    assert {".json", ".jsonl"} <= {path.suffix for path in paths}
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


def test_a_new_token_works_as_printed_and_has_only_the_rights_named(start_router, tmp_path):
    name = 'Zoë\'s "shop" \\ [[x]] # 😀\u2028'
    made = tardis(tmp_path, "token", "new", "--name", name, "--publish", "order.*", "--publish", 'a"b', LC_ALL="C")
    secret = made.stderr.split("TARDIS_TOKEN=")[1].split()[0]
    (block,) = tomllib.loads(made.stdout)["auth"]["tokens"]
    assert block == {"name": name, "hash": block["hash"], "clients": [name], "publish": ["order.*", 'a"b']}
    assert secret not in made.stdout
    router = start_router(toml='[log]\nlevel = "info"' + made.stdout, token=secret)
    assert router.publish("order.placed")["seq"] == 1
    assert refusal(router.request("/v1/events", ORDER | {"type": "refund"})) == FORBIDDEN
    assert refusal(router.request("/v1/status")) == FORBIDDEN


@pytest.mark.parametrize("path", ["/v1/backup", "/v1/export"])
def test_a_download_ends_with_its_token_even_if_nobody_reads_it(guarded, path):
    other = "other-5f1c9e0b7a2d4c68"
    for _ in range(30):  # More than the sockets hold.
        guarded.publish("large", "x" * 1_000_000)
    with dial(guarded, head("GET", path, bearer(ADMIN))) as peer, response_on(peer) as download:
        download.read(1)
        reload(guarded, token_block(other, admin=True))
        with dial(guarded, head("GET", "/v1/backup", bearer(other))) as second, response_on(second) as backup:
            assert b'{"done":true' in backup.read()[-200:]
        assert download.read().endswith(b'{"error":{"code":"unauthorized","message":"the token was revoked"}}\n')
    assert "Traceback" not in guarded.log


@pytest.mark.parametrize(("accept", "status"), [("application/json", 401), ("application/x-ndjson", 200)])
def test_a_job_reports_no_more_once_its_token_is_revoked(start_router, accept, status):
    no_replay_ends = "from tardis.engine.catch_up import CatchUps\nCatchUps.wake = lambda _: None"
    slow = tardis_after(no_replay_ends)
    router = start_router(toml=BLOCKS[ADMIN] + BLOCKS[VIEWER], token=VIEWER, command=slow)
    router.call("/v1/clients/billing/pull", {"types": ["order.*"]}, token=ADMIN)
    with dial(router, post("/v1/clients/billing/replay", {}, bearer(ADMIN) | {"Accept": accept})) as peer:
        wait_for(lambda: any(b'"op":"replay"' in path.read_bytes() for path in router.data.glob("journal/*")))
        if status == 200:
            peer.recv(1, socket.MSG_PEEK)
        reload(router, BLOCKS[VIEWER])
        with response_on(peer) as response:
            assert refusal((response.status, json.loads(response.read().splitlines()[-1]))) == (status, "unauthorized")
