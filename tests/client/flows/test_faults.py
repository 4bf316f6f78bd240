"""Flows with real processes, some of which die."""

import asyncio
import hashlib
import json
import random
import shutil
import signal
from collections import defaultdict
from pathlib import Path

import pytest
from aiohttp import ClientWebSocketResponse

from tardis_client import NewEvent, TimedOut
from tardis_client._state import states
from tardis_client.flows import App, Flow
from tests.harness import PATIENCE, TARDIS, settled, until
from tests.proxy import Proxy

ENDINGS = {
    "delivered": ("done", ["reserve", "charge", "ship", "thank"]),
    "lost": ("failed", ["reserve", "charge", "ship", "recall", "refund", "release"]),
    "unshippable": ("failed", ["reserve", "charge", "refund", "release"]),
}


async def test_a_thousand_sagas_end_whole_while_workers_and_the_router_are_killed(
    start_router, spawn, clients, tmp_path
):
    router = start_router(delivery_reconnect_grace="1s", delivery_retry_first="100ms", delivery_retry_max="500ms")
    (ledger := tmp_path / "ledger").touch()
    env = {"TARDIS_URL": router.url, "LEDGER": str(ledger), "PYTHONPATH": str(Path(__file__).parent)}
    chance, shop, tool = random.Random(8), clients(router, "storefront"), App("shop", url=router.url)
    fates = {str(number): chance.choice(list(ENDINGS)) for number in range(1000)}
    events = [NewEvent("order.placed", {"id": key, "fate": fate}) for key, fate in fates.items()]
    events += [NewEvent("parcel.delivered", {"id": key}) for key, fate in fates.items() if fate == "delivered"]
    chance.shuffle(events)  # So many a parcel comes before its order.
    await shop.publish_many(events)

    workers = [spawn([*TARDIS, "worker", "saga:app"], env) for _ in range(2)]
    lines = sum(len(ENDINGS[fate][1]) for fate in fates.values())
    victims = chance.sample([0, 1, 0, 1, 0, "router", "router"], 7)
    for victim, mark in zip(victims, sorted(chance.sample(range(lines * 3 // 4), 7)), strict=True):
        await until(lambda mark=mark: ledger.read_text().count("\n") > mark, 4 * PATIENCE)
        if victim == "router":
            await router.restart()
        else:
            workers[victim].kill()
            workers[victim] = spawn([*TARDIS, "worker", "saga:app"], env)
    statuses = {key: (await tool.result("order", key, timeout=4 * PATIENCE)).status for key in fates}
    await tool.close()

    effects, of_order = {}, defaultdict(list)
    for effect_id, key, name in map(str.split, ledger.read_text().splitlines()):
        if effect_id not in effects:
            of_order[key].append(name)
        assert effects.setdefault(effect_id, (key, name)) == (key, name)
    assert {key: (statuses[key], of_order[key]) for key in fates} == {key: ENDINGS[fates[key]] for key in fates}
    for client_id in ("flows.shop", "flows.shop.runs", "flows.shop.steps"):
        assert (await settled(router, client_id))["dead"] == 0
    await until(lambda: router.counts("flows.shop.steps")["nodes"] == 2)
    assert [worker.stop(signal.SIGTERM) for worker in workers] == [0, 0]


def patient_app(router, **options):
    app = App("shop", url=router.url, **options)
    app.add(Flow("f", start="w").wait("w", signals={"go": "end"}, timeout="14d"))
    return app


async def test_waiting_runs_hold_no_worker_and_an_idle_worker_asks_the_router_nothing(start_router, monkeypatch):
    router = start_router(delivery_heartbeat="100ms")
    sent, send = [], ClientWebSocketResponse.send_bytes

    async def note(socket, data):
        sent.append(json.loads(data)["op"])
        await send(socket, data)

    monkeypatch.setattr(ClientWebSocketResponse, "send_bytes", note)
    async with patient_app(router, concurrency=4) as app:
        await asyncio.gather(*(app.start("f", key=number) for number in range(1000)))
        await until(
            lambda: (counts := router.counts("flows.shop.runs")).get("acked") == 1000 and not counts["in_flight"]
        )
        assert (await app.counts())["status=f/waiting"] == 1000
        await until(lambda: set(sent[-6:]) == {"ping"})
        sent.clear()
        await until(lambda: len(sent) >= 15)
        assert set(sent) == {"ping"}, "something other than a heartbeat"


async def test_a_run_that_journal_damage_has_touched_is_parked_and_can_go_on(start_router):
    router = start_router()
    app = App("shop", url=router.url)
    app.add(Flow("f", start="one").wait("one", signals={"go": "two"}).wait("two", signals={"stop": "end"}))
    async with app:
        for key in ("hurt", "whole"):
            await app.start("f", key=key, wait=True)
        await app.signal("f", "hurt", "go")
        await app.signal("f", "whole", "stop")  # So that the damage is not at the journal's end.
    router.kill()
    shutil.rmtree(router.data / "records")  # The second copy would mend it.
    [segment] = (router.data / "journal").glob("*.jsonl")
    text = segment.read_bytes()
    place = text.index(f"{app._flows['f'].revision}/two".encode())
    segment.write_bytes(text[:place] + b"X" + text[place + 1 :])
    router.start()
    async with app:
        assert "journal damage" in (await app.result("f", "hurt", timeout=PATIENCE)).error
        assert (await app.get("f", "whole")).status == "waiting"
        await app.retry("f", "hurt")
        for name in ("go", "stop"):
            await app.signal("f", "hurt", name)
        assert (await app.get("f", "hurt")).status == "done"


async def test_a_token_with_the_documented_rights_is_enough(start_router):
    toml = f"""
        [[auth.tokens]]
        name = "shop"
        hash = "sha256:{hashlib.sha256(b"a-token-for-this-test").hexdigest()}"
        clients = ["flows.shop", "flows.shop.*"]
        publish = ["flows.shop.*", "flow.shop.*"]
        subscribe = ["flows.shop.*", "flow.shop.*", "go"]
    """
    app = patient_app(start_router(toml=toml), token="a-token-for-this-test")
    app.step("same@1")(lambda ctx: ctx.item)
    app.add(Flow("m", start="a").map("a", over="n", run="same@1", into="all"))
    async with app:
        await app.ready(PATIENCE)
        assert (await app.result("m", await app.start("m", {"n": 3}), timeout=PATIENCE)).props["all"] == [0, 1, 2]


async def test_a_request_that_loses_the_router_before_its_answer_says_that_it_is_stored(start_router, monkeypatch):
    router, get_state = start_router(), states.get_state

    async def kill_first(*arguments):
        router.kill()
        monkeypatch.setattr(states, "READ_WITHIN", 0.05)
        return await get_state(*arguments)

    monkeypatch.setattr(states, "get_state", kill_first)
    tool = App("shop", url=router.url)
    with pytest.raises(TimedOut) as caught:
        await tool.signal("f", "k", "go", timeout=PATIENCE)
    await tool.close(grace=0)
    assert caught.value.maybe_stored


async def test_an_app_says_once_that_the_router_is_down(start_router, caplog):
    async with Proxy(start_router().port) as proxy:
        proxy.refusing = True
        async with patient_app(proxy) as app:
            starting = asyncio.create_task(app.start("f", wait=True, timeout=PATIENCE))
            await until(lambda: proxy.accepted >= 16)
            proxy.refusing = False
            await starting
    assert caplog.text.count("no connection") == 1
