"""Each stated limit, from both sides and on both transports."""

import asyncio
import json
from contextlib import suppress
from unittest.mock import ANY

import pytest
from websockets.exceptions import ConnectionClosed

from tardis_client import Client
from tests.harness import PATIENCE, wait_for
from tests.web.peers import HANDSHAKE, KIB, MIB, Node, answer_on, dial, exchange, head, hello, post, refusal

TOO_LARGE, INVALID, LIMIT_REACHED = (413, "too_large"), (400, "invalid"), (429, "limit_reached")


def test_an_event_at_each_limit_is_stored_and_one_past_it_is_refused(start_router):
    router = start_router(limits_payload="1KiB")
    cases = [
        (lambda n: {"payload": "é" * 512 + "x" * (n - KIB)}, KIB, TOO_LARGE),
        (lambda n: {"type": "t" * n}, 256, INVALID),
        (lambda n: {"key": "k" * n}, 256, INVALID),
        (lambda n: {"id": "i" * n}, 256, INVALID),
        (lambda n: {"headers": {str(i): "" for i in range(n)}}, 64, TOO_LARGE),
        (lambda n: {"headers": {"h": "v" * (n - 1)}}, 16 * KIB, TOO_LARGE),
        (lambda n: {"delay": n}, 315_360_000, INVALID),
    ]
    with Node(router).greet() as node:
        for n, (fields, limit, expected) in enumerate(cases, 1):
            at, past = ({"type": "t", "payload": "", **fields(size)} for size in (limit, limit + 1))
            assert refusal(router.request("/v1/events", past)) == expected
            assert router.call("/v1/events", at)["seq"]
            refused, stored = node.ask("publish", events=[past | {"n": 2 * n}, at | {"n": 2 * n + 1}])["receipts"]
            assert refused["error"]["code"] == expected[1]
            assert stored["seq"]


def test_a_batch_of_ten_thousand_is_stored_and_a_larger_one_stores_nothing(start_router):
    router = start_router(storage_event_files="false")
    batch = [{"type": "t", "payload": ""}] * 10_001
    counted = [event | {"n": n} for n, event in enumerate(batch, 1)]
    assert refusal(router.request("/v1/events", batch)) == TOO_LARGE
    with Node(router).greet() as node:
        for atomic in (False, True):
            assert node.ask("publish", events=counted, atomic=atomic)["error"]["code"] == "too_large"
        assert node.ask("publish", events=counted[1:])["receipts"][-1]["seq"] == 10_000
    assert router.call("/v1/events", batch[1:])[-1]["seq"] == 20_000


def test_a_batch_past_the_bound_on_fan_out_is_refused_unless_each_event_stands_alone(start_router):
    router = start_router(storage_event_files="false")
    for n in range(50):
        router.pull(f"service{n}", "t")
    batch = [{"type": "t", "payload": ""}] * 2001
    status, answer = router.request("/v1/events", batch)
    assert refusal((status, answer)) == TOO_LARGE and "is 100,050" in answer["error"]["message"]
    assert router.call("/v1/events", batch[1:])[-1]["seq"] == 2000
    series = {"type": "t", "payload": "", "n": 1, "more": [""] * 2000}
    with Node(router).greet() as node:
        assert node.ask("publish", events=[series], atomic=True)["error"]["code"] == "too_large"
        assert sum(1 + each.get("more", 0) for each in node.ask("publish", events=[series])["receipts"]) == 2001
    assert router.counts("service49")["pending"] == 4001
    assert refusal(router.request("/v1/events", [batch[0] | {"id": "same"}] * 2001)) == TOO_LARGE
    router.publish("t", id="same")
    assert refusal(router.request("/v1/events", [batch[0] | {"id": "same"}] * 2001)) == TOO_LARGE


def test_a_body_past_the_limit_is_refused_however_it_is_sent(router):
    body = b'{"type": "t", "payload": ""}'.ljust(8 * MIB)
    assert router.call("/v1/events", body)["seq"] == 1
    # This client sends all of it before it reads, so the router must not hang up on it.
    assert refusal(router.request("/v1/events", body * 3)) == TOO_LARGE
    assert refusal(exchange(router, head("POST", "/v1/events", {"Content-Length": 8 * MIB + 1}))) == TOO_LARGE
    chunked = head("POST", "/v1/events", {"Transfer-Encoding": "chunked"})
    assert refusal(exchange(router, chunked + b"%x\r\n%b\r\n" % (len(body), body) * 2)) == TOO_LARGE


def test_a_frame_past_the_limit_is_refused_in_our_words_before_the_close(router):
    ping = b'{"op": "ping", "ref": 1}'.ljust(8 * MIB)
    for message in (ping + b" ", ping * 3, [ping, b" "]):
        with Node(router).greet() as node:
            assert node.exchange(ping) == {"op": "reply", "ref": 1, "clock": ANY}
            with suppress(ConnectionClosed):  # The refusal may overtake the last fragment.
                node.socket.send(message)
            assert node.receive()["error"] == {"code": "too_large", "message": "the frame exceeds 8 MiB"}
            with pytest.raises(ConnectionClosed) as closed:
                node.receive()
            assert closed.value.rcvd.code == 1009


def test_json_that_is_too_deep_or_has_too_many_values_is_refused(router):
    def nested(levels):
        return b'{"type": "t", "payload": %b}' % (b"[" * levels + b"]" * levels)

    assert router.call("/v1/events", nested(250))["seq"]
    assert router.publish("t", ',[{"' * 250_000 + "," * 40_000)["seq"], "marks in a string are not values"
    crowded = b'{"type": "t", "payload": [%b0]}' % (b"0," * 1_000_000)
    for body in (nested(260), nested(500_000), crowded, crowded.decode().encode("utf-16")):
        assert refusal(router.request("/v1/events", body)) == TOO_LARGE
    for event, code in ((nested(500_000), "invalid"), (crowded, "too_large")):
        with Node(router).greet() as node:
            assert node.exchange(b'{"op": "publish", "ref": 1, "events": [%b]}' % event)["error"]["code"] == code


def test_headers_and_trailers_past_32_kib_are_refused(router):
    assert exchange(router, head("GET", "/livez", {"X": "x" * 31 * KIB}))[0] == 200
    assert refusal(exchange(router, head("GET", "/livez", {"X": "x" * MIB}))) == TOO_LARGE
    assert refusal(exchange(router, head("GET", "/" + "x" * MIB))) == TOO_LARGE
    chunked = head("POST", "/v1/events", {"Transfer-Encoding": "chunked"})
    assert refusal(exchange(router, chunked + b"1\r\n{\r\n0\r\nX: " + b"x" * MIB)) == TOO_LARGE


def test_connections_past_the_limit_are_told_so_while_probes_still_pass(start_router):
    router = start_router(limits_connections=2)
    with Node(router).greet() as node, dial(router):
        assert refusal(exchange(router, post("/v1/events", {"type": "t", "payload": ""}))) == LIMIT_REACHED
        assert refusal(exchange(router, head("GET", "/v1/ws", HANDSHAKE))) == LIMIT_REACHED
        assert exchange(router, head("GET", "/livez")) == (200, {"alive": True})
        crowd = [dial(router) for _ in range(100)]
        assert crowd[-1].recv(1) == b"", "far past the limit, a connection is not kept even to be told"
        assert node.ask("ping") == {"op": "reply", "ref": 1, "clock": ANY}
    for peer in crowd:
        peer.close()

    def is_served():
        try:
            return router.request("/v1/status")[0] == 200
        except OSError:
            return False

    wait_for(is_served)


def test_client_ids_subscriptions_and_costly_patterns_are_limited(start_router):
    router = start_router(limits_client_ids=2, limits_subscriptions=300)
    router.pull("a", "t")
    with Node(router).greet("b") as node, Node(router) as third:
        assert third.exchange(hello("c"))["error"]["code"] == "limit_reached"
        assert refusal(router.request("/v1/clients/c/pull", {"types": ["t"]})) == LIMIT_REACHED
        assert refusal(router.request("/v1/events", {"type": "t", "payload": "", "publisher": "c"})) == LIMIT_REACHED
        for patterns, expected in [
            ([f"t{n}" for n in range(301)], LIMIT_REACHED),
            ([f"*{n}" for n in range(257)], LIMIT_REACHED),
            (["*a" * 17], INVALID),
        ]:
            assert refusal(router.request("/v1/clients/a/pull", {"types": patterns})) == expected
            assert node.ask("declare", subscriptions=[{"type": p} for p in patterns])["error"]["code"] == expected[1]
    assert [(client["id"], client["subscriptions"]) for client in router.status()["clients"]] == [
        ("a", ["t"]),
        ("b", []),
    ]


@pytest.mark.parametrize("limit", [MIB, 3 * MIB])
async def test_the_largest_event_with_the_worst_escapes_crosses_both_transports(start_router, limit):
    router = start_router(limits_payload=limit)
    name = "😀" * 256
    headers = {f"{n:02}": "\x01" * 254 for n in range(64)}
    event = {"type": name, "payload": "\x01" * limit, "key": name, "headers": headers}
    received, heard = asyncio.Queue(), asyncio.Queue()
    client = Client("library", url=router.url)
    client.on(name)(received.put)
    client.on(name, broadcast=True)(heard.put)
    router.pull("curl", name)

    async def check():
        with dial(router, post("/v1/clients/curl/pull", {"types": [name], "wait": 25})) as peer:
            (pulled,) = (await asyncio.to_thread(answer_on, peer))[1]["events"]
        router.ack("curl", [pulled])
        assert {field: pulled[field] for field in event} == event
        for queue in (received, heard):
            got = await asyncio.wait_for(queue.get(), PATIENCE)
            assert {field: getattr(got, field) for field in event} == event

    async with client:
        await client.ready(PATIENCE)
        await asyncio.to_thread(router.call, "/v1/events", json.dumps(event).encode())
        await check()
        await client.publish(**event, timeout=PATIENCE)
        await check()


def test_a_misspelt_publisher_in_the_url_is_refused(router):
    status, answer = router.request("/v1/events?publsher=shop", {"type": "t", "payload": ""})
    assert (status, answer["error"]["message"]) == (400, "publsher: there is no such field")


def test_a_series_of_the_wrong_shape_is_refused_and_a_long_one_counts_in_full(router):
    event, run = {"type": "t", "payload": "", "n": 1}, {"more": [""]}
    with Node(router).greet() as node:
        for wrong in ({"more": "ab"}, {"n": "1"}, {"more_ids": "a"}, {"key": "k", "more_keys": []}):
            assert node.ask("publish", events=[event | run | wrong])["error"]["code"] == "invalid"
        assert node.ask("publish", events=[event | {"more": [""] * 10_000}])["error"]["code"] == "too_large"
        receipts = node.ask("publish", events=[event | {"more": [""] * 9_999}])["receipts"]
    assert [each["seq"] + n for each in receipts for n in range(1 + each["more"])] == list(range(1, 10_001))
