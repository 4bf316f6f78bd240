"""Flows that are deployed to running workers, and not in their code."""

import asyncio
import json
import signal
from contextlib import asynccontextmanager

import pytest

from tardis_client import Client, Reject
from tardis_client.flows import App, Flow, FlowError, RunRefused
from tests.harness import PATIENCE, TARDIS, collect, until
from tests.proxy import Proxy
from tests.web.peers import token_block


class Site:
    """A router, the workers of its app `shop`, and an admin's requests."""

    def __init__(self, router):
        self.router, self.workers, self.seen, self.go_on = router, [], [], asyncio.Event()

    def app(self, *flows, token=None, without=(), url=None):
        app = App("shop", url=url or self.router.url, token=token or self.router.token, grace=5)

        async def note(ctx):
            """Notes that it ran."""
            self.seen.append((ctx.step, ctx.props.get("n")))
            return ctx.run_props

        async def hold(ctx):
            await self.go_on.wait()
            if ctx.props.get("bad") and ctx.attempt == 1:
                raise Reject("bad")
            return await note(ctx)

        for function in {note, hold}:
            if function.__name__ not in without:
                app.step(f"{function.__name__}@1")(function)
        for flow in flows:
            app.add(Flow.parse(flow))
        self.workers.append(app)
        return app

    async def worker(self, *flows, **options):
        await (app := await self.app(*flows, **options).__aenter__()).ready(PATIENCE)
        return app

    async def ask(self, path, body=None, **options):
        return await asyncio.to_thread(self.router.request, f"/v1/apps/shop{path}", body, **options)

    async def call(self, path, body=None):
        status, answer = await self.ask(path, body)
        assert status == 200, answer
        return answer

    async def deploy(self, flow):
        text = {"text": json.dumps(flow)}
        return await self.call("/deploy", text | {"version": (await self.call("/check", text))["version"]})

    async def change(self, action, name="f"):
        return await self.call(f"/flows/{name}/{action}", {"version": (await self.call(f"/flows/{name}"))["version"]})

    @asynccontextmanager
    async def held_back(self, kind, change):
        """Within the block, this change has been published to the catalog, and is not yet stored."""
        self.router.call("/v1/clients/flows.shop/pause", {"types": [f"flows.shop.catalog.{kind}"]})
        changing = asyncio.create_task(change)
        await until(
            lambda: any(kind in each["type"] for each in self.router.call("/v1/clients/flows.shop/pending")["events"])
        )
        yield
        await asyncio.sleep(0.3)
        self.router.call("/v1/clients/flows.shop/resume", {})
        await changing

    async def at_rest(self, subscriptions):
        await until(lambda: self.subscriptions() == subscriptions and not self.router.status()["totals"]["pending"])

    def subscriptions(self):
        """Those of the flow `f`, by the end of their client id."""
        own = [each for each in self.router.status()["clients"] if each["id"].startswith("flows.shop.f")]
        return {
            each["id"].removeprefix("flows.shop.f")[1:]: each["subscriptions"] for each in own if each["subscriptions"]
        }


@pytest.fixture
async def site(start_router):
    site = Site(start_router(toml=token_block(ADMIN, admin=True) + WORKERS, token=ADMIN))
    yield site
    await asyncio.gather(*(app.close(grace=0) for app in site.workers))


ADMIN, WORKER, ANYTHING = (f"{name}-5f1c9e0b7a2d4c68" for name in ("admin", "worker", "anything"))
OWN = ["flows.shop.*", "flow.shop.*"]


def worker_block(*types):
    return token_block(WORKER, clients=["flows.shop", "flows.shop.*"], publish=OWN, subscribe=[*OWN, *types])


WORKERS = worker_block("a", "b") + token_block(ANYTHING, clients=["*"], publish=["*"], subscribe=["*"], view=True)


def runs(on="a", step="first", **more):
    return {"name": "f", "on": on, "key": "n", "start": step, "steps": {step: {"run": "note@1"}}} | more


def stream(*steps, on="a"):
    chain = {
        name: {"run": run, "next": [after] if after else []}
        for (name, run), (after, _) in zip(steps, [*steps[1:], (None, None)], strict=True)
    }
    return {"name": "f", "mode": "stream", "on": on, "start": steps[0][0], "steps": chain}


async def test_running_workers_take_a_deploy_from_its_moment_on_and_runs_keep_their_revision(site):
    app, _ = await site.worker(), await site.worker()
    site.router.publish("a", {"n": "too early"})
    waits = {"w": {"kind": "wait", "signals": {"b": "old"}}, "old": {"run": "note@1"}}
    first = await site.deploy(runs(start="w", steps=waits))
    site.router.publish("a", {"n": 1})
    await until(lambda: site.router.counts("flows.shop.runs")["states"])
    second = await site.deploy(runs(step="new"))
    site.router.publish("a", {"n": 2})
    site.router.publish("b", {"n": 1})
    ended = [await app.result("f", key, timeout=PATIENCE) for key in (1, 2)]
    assert [run.revision for run in ended] == [first["revision"], second["revision"]]
    assert sorted(site.seen) == [("new", 2), ("old", 1)]
    back = await site.deploy(runs(start="w", steps=waits))
    assert (back["revision"], back["version"]) == (first["revision"], 3)
    assert [(each["revision"], each["by"]) for each in back["revisions"]] == [
        (second["revision"], "admin"),
        (first["revision"], "admin"),
    ]


async def test_under_traffic_each_event_starts_a_run_just_if_its_type_was_on_when_it_was_published(site):
    app, numbers, periods = await site.worker(), iter(range(10_000)), []
    await site.worker()

    def burst(on):
        events = [{"type": each, "payload": {"n": next(numbers)}} for each in "abab" * 5]
        site.router.call("/v1/events", events)
        periods.extend(event["payload"]["n"] for event in events if event["type"] == on)

    for change, on in [("a", "a"), ("b", "b"), ("stop", None), ("a", None), ("resume", "a"), ("stop", None)]:
        await (site.deploy(runs(change)) if change in ("a", "b") else site.change(change))
        burst(on)
    await until(lambda: site.subscriptions() == {} and not site.router.status()["totals"]["pending"])
    assert sorted(number for _, number in site.seen) == periods
    with pytest.raises(RunRefused, match="stopped"):
        await app.start("f", {"n": "late"}, wait=True)
    assert {item["kind"] for item in site.router.status()["attention"]} == {"untaken"}


async def test_a_component_that_is_removed_is_drained_even_by_later_workers_and_then_goes(site):
    first = await site.worker()
    await site.deploy(stream(("in", "note@1"), ("slow", "hold@1"), ("out", "note@1")))
    site.router.call("/v1/events", [{"type": "a", "payload": {"n": n, "bad": n == 0}} for n in range(100)])
    await until(lambda: len(site.seen) == 100)
    await site.deploy(stream(("in", "note@1"), ("out", "note@1")))
    assert [(each["step"], each["unfinished"]) for each in (await site.call("/flows/f"))["draining"]] == [("slow", 100)]
    await first.close(grace=0)
    site.go_on.set()
    await site.worker()
    site.router.publish("a", {"n": 100})
    await until(lambda: sum(step == "out" for step, _ in site.seen) >= 100)
    if site.router.counts("flows.shop.f.slow")["dead"]:
        site.router.call("/v1/clients/flows.shop.f.slow/dead/resend", {})
    await until(lambda: site.subscriptions() == {"in": ["a"], "out": ["flows.shop.edge.f.in.out"]})
    assert sorted(number for step, number in site.seen if step == "out") == list(range(101))
    assert site.router.status()["attention"] == []


async def test_an_event_that_the_old_revision_is_still_handling_finds_its_edge(site):
    await site.worker(), await site.worker()
    await site.deploy(stream(("in", "hold@1"), ("old", "note@1")))
    site.router.publish("a", {"n": 1})
    await until(lambda: "in" in site.subscriptions() and site.router.counts("flows.shop.f.in")["in_flight"])
    await site.deploy(stream(("in", "note@1"), ("new", "note@1")))
    await until(lambda: "new" in site.subscriptions())
    await asyncio.sleep(1.5)  # Long enough for the idle worker to have tried to end the old edge.
    site.go_on.set()
    await until(lambda: "old" not in site.subscriptions())
    assert site.seen == [("in", 1), ("old", 1)]


async def test_a_deploy_needs_an_admin_the_workers_rights_and_the_version_that_it_began_from(site):
    await site.worker(token=WORKER)
    body = {"text": json.dumps(runs()), "version": 0}
    assert (await site.ask("/deploy", body, token=ANYTHING))[0] == 403
    forged = {"type": "flows.shop.catalog.deploy", "payload": "{}", "key": "catalog", "publisher": "flows.shop"}
    assert [site.router.request("/v1/events", forged, token=token)[0] for token in (ANYTHING, WORKER)] == [403, 403]
    steps = {"p": {"run": "publish@1", "props": {"type": "c"}, "next": "x"}, "x": {"run": "note@2", "uses": "db"}}
    status, answer = await site.ask("/deploy", body | {"text": json.dumps(runs("secret", start="p", steps=steps))})
    assert (status, [tuple(each.values()) for each in answer["error"]["problems"]]) == (
        400,
        [
            ("x", "no running worker has the function 'note@2'; did you mean 'note@1'?"),
            ("x", "no running worker has the resource 'db'"),
            (None, "a worker lacks a right: the token 'worker' may not subscribe to 'secret'"),
            ("p", "a worker lacks a right: the token 'worker' may not publish 'c'"),
        ],
    )
    assert [(await site.call("/deploy", body))["version"] for _ in range(2)] == [1, 1]
    rivals = [site.ask("/deploy", {"text": json.dumps(runs(step=step)), "version": 1}) for step in "xy"]
    assert sorted(status for status, _ in await asyncio.gather(*rivals)) == [200, 409]


async def test_a_worker_that_cannot_take_a_revision_keeps_the_last_one_and_says_why(site):
    able, _ = await site.worker(), await site.worker(without=["hold"])
    await site.deploy(stream(("in", "note@1")))
    await until(lambda: "in" in site.subscriptions() and site.router.counts("flows.shop.f.in")["nodes"] == 2)
    await site.deploy(stream(("in", "hold@1")))
    [problem] = await until(lambda: site.router.call("/v1/apps/shop/flows/f")["problems"])
    assert problem["message"] == "step 'in': this worker has no function 'hold@1'"
    await able.close()
    site.router.publish("a", {"n": 1})
    await until(lambda: site.seen == [("in", 1)])


async def test_a_right_that_is_taken_away_stops_one_flow_and_not_the_worker(site):
    app = await site.worker(runs("b") | {"name": "code"}, token=WORKER)
    await site.deploy(runs())
    await until(lambda: site.subscriptions())
    (site.router.folder / "application.toml").write_text(token_block(ADMIN, admin=True) + worker_block("b"))
    site.router.process.send(signal.SIGHUP)
    [problem] = await until(lambda: site.router.call("/v1/apps/shop/flows/f")["problems"])
    assert "may not subscribe to 'a'" in problem["message"]
    site.router.publish("b", {"n": 1})
    assert (await app.result("code", 1, timeout=PATIENCE)).status == "done"


@pytest.mark.parametrize("make", [lambda step: runs(step=step), lambda step: stream((step, "note@1"))])
async def test_a_drawn_flow_outlasts_deploys_and_code_gets_its_name_only_by_a_hand_over(site, make):
    other = runs("b") | {"name": "code"}
    await site.worker(other)
    assert "belongs to it" in (await site.call("/check", {"text": json.dumps(other)}))["problems"][0]["message"]
    await site.deploy(make("drawn"))
    await site.workers[0].close()
    await site.worker(other)
    with pytest.raises(FlowError, match="tardis flow hand-over shop f"):
        await site.worker(make("coded") | {"on": "stray"})
    site.router.publish("a", {"n": 1})
    await until(lambda: site.seen)
    await site.change("hand-over")
    await site.worker(other, make("coded"))
    await site.workers[1].close()
    site.router.publish("a", {"n": 2})
    await until(lambda: len(site.seen) == 2 and not {"on", "drawn"} & site.subscriptions().keys())
    assert site.seen == [("drawn", 1), ("coded", 2)]
    assert not (await site.call("/flows/f"))["drawn"] and "stray" not in json.dumps(site.router.status())


async def test_the_palette_is_what_running_workers_have_and_a_download_gives_the_same_revision(site):
    await (await site.worker()).close()
    assert (await site.ask("/deploy", {"text": json.dumps(runs()), "version": 0}))[1]["error"]["code"] == "no_worker"
    await site.worker(without=["hold"])
    own = [(each["name"], each["doc"]) for each in (await site.call(""))["functions"] if not each["builtin"]]
    assert own == [("note@1", "Notes that it ran.")]
    for props, suffix in [({"a.b": 10.0, "big": 2**70, "é": [{"x": "\n"}]}, "toml"), ({"none": None}, "json")]:
        checked = await site.call("/check", {"text": json.dumps(runs(props=props))})
        again = await site.call("/check", {"text": checked["file"]["text"], "format": suffix})
        assert (checked["file"]["name"], again["revision"]) == (f"f.{suffix}", Flow.parse(runs(props=props)).revision)
    broken = await site.call("/check", {"text": 'name = "f"\nstart = "s"\n[steps.s]\nrun = "note"', "format": "toml"})
    assert [each["step"] for each in broken["problems"]] == ["s"]


async def test_when_a_deploy_of_code_is_rolled_back_the_remaining_workers_revision_is_current(site):
    old, new = await site.worker(runs(step="old")), await site.worker(runs(step="new"))
    assert (await old.flows())["f"]["revision"] == Flow.parse(runs(step="new")).revision
    await new.close()
    await until(lambda: site.router.call("/v1/apps/shop/flows/f")["revision"] == Flow.parse(runs(step="old")).revision)


async def test_an_event_that_comes_while_the_start_is_moved_enters_once(site):
    await site.worker()
    await site.deploy(stream(("old", "note@1")))
    async with site.held_back("deploy", site.deploy(stream(("new", "note@1")))):
        site.router.publish("a", {"n": 1})
    await site.at_rest({"new": ["a"]})
    assert site.seen == [("new", 1)]


async def test_an_event_that_comes_while_code_takes_over_with_another_start_enters_once(site):
    await site.worker()
    await site.deploy(stream(("drawn", "note@1")))
    await site.change("hand-over")
    rivals = [site.worker(stream(("coded", "note@1"))) for _ in range(2)]
    async with site.held_back("use", asyncio.wait_for(asyncio.gather(*rivals), PATIENCE)):
        site.router.publish("a", {"n": 1})
    await site.at_rest({"coded": ["a"]})
    assert site.seen == [("coded", 1)]


async def test_a_worker_that_keeps_the_old_start_leaves_the_new_starts_events_alone(site):
    await site.worker(), await site.worker(without=["hold"])
    site.go_on.set()
    await site.deploy(stream(("old", "note@1")))
    await until(lambda: site.router.counts("flows.shop.f.old")["nodes"] == 2)
    await site.deploy(stream(("new", "hold@1")))
    await until(lambda: site.router.call("/v1/apps/shop/flows/f")["problems"])
    site.router.call("/v1/events", [{"type": "a", "payload": {"n": n}} for n in range(20)])
    await site.at_rest({"old": ["a"], "new": ["a"]})
    assert sorted(site.seen) == [("new", n) for n in range(20)]


async def test_a_worker_that_was_cut_off_during_a_drain_repeats_nothing_and_leaves_no_subscription(site):
    async with Proxy(site.router.port) as proxy:
        await site.worker(), await site.worker(url=proxy.url)
        await site.deploy(stream(("in", "note@1"), ("out", "note@1")))
        site.router.publish("a", {"n": 1})
        await until(lambda: len(site.seen) == 2 and site.router.counts("flows.shop.f.out")["nodes"] == 2)
        await site.at_rest({"in": ["a"], "out": ["flows.shop.edge.f.in.out"]})
        proxy.refusing = True
        proxy.cut()
        await site.deploy(stream(("new", "note@1")))
        await site.at_rest({"new": ["a"]})
        await asyncio.sleep(0.2)  # The catalog forgets what has been drained.
        proxy.refusing = False
        await until(lambda: site.router.counts("flows.shop.f.new")["nodes"] == 2)
        site.router.publish("a", {"n": 2})
        await site.at_rest({"new": ["a"]})
        assert site.seen == [("in", 1), ("out", 1), ("new", 2)]


async def test_a_slow_handler_of_an_old_revision_holds_up_no_deploy(site):
    await site.worker()
    await site.deploy(stream(("in", "hold@1")))
    site.router.publish("a", {"n": 1})
    await until(lambda: site.router.counts("flows.shop.f.in")["in_flight"])
    for on in "bc":
        await site.deploy(stream(("in", "note@1"), on=on))
        site.router.publish(on, {"n": on})
    await until(lambda: len(site.seen) >= 2)
    site.go_on.set()
    await site.at_rest({"in": ["c"]})
    assert site.seen == [("in", "b"), ("in", "c"), ("in", 1)]


async def test_a_workers_token_may_use_an_edge_whose_type_ends_like_a_deploy(site):
    await site.worker(token=WORKER)
    await site.deploy(stream(("catalog", "note@1"), ("deploy", "note@1")))
    site.router.publish("a", {"n": 1})
    await until(lambda: len(site.seen) == 2)


async def test_a_name_clash_ends_a_supervised_worker_with_one_line(site, spawn, tmp_path):
    await site.worker()
    await site.deploy(runs())
    flow = 'Flow("f", start="w").wait("w", timeout=1)'
    (tmp_path / "shop.py").write_text(f'from tardis_client.flows import *\napp = App("shop")\napp.add({flow})')
    command = [*TARDIS, "worker", "shop:app", "--processes", "2"]
    process = spawn(command, {"TARDIS_URL": site.router.url, "TARDIS_TOKEN": ADMIN})
    await until(lambda: process.popen.poll() is not None)
    assert process.popen.returncode == 1 and "Traceback" not in process.stderr
    assert "tardis flow hand-over shop f" in process.stderr


async def test_a_deploy_is_refused_while_a_worker_of_the_last_release_runs(site):
    await site.worker()
    old = Client("flows.shop", url=site.router.url, token=ADMIN)
    await collect(old, "flows.shop.catalog.use")
    async with old:
        _, answer = await site.ask("/deploy", {"text": json.dumps(runs()), "version": 0})
    assert "too old" in answer["error"]["message"]


async def test_an_event_that_a_closing_worker_is_still_handling_finds_its_edge(site):
    first = await site.worker()
    await site.deploy(stream(("in", "hold@1"), ("old", "note@1")))
    site.router.publish("a", {"n": 1})
    await until(lambda: site.router.counts("flows.shop.f.in")["in_flight"])
    await site.worker()
    closing = asyncio.create_task(first.close(grace=PATIENCE))
    await site.deploy(stream(("in", "note@1"), ("new", "note@1")))
    await asyncio.sleep(1.5)  # Long enough for the other worker to have tried to end the old edge.
    site.go_on.set()
    await closing
    await site.at_rest({"in": ["a"], "new": ["flows.shop.edge.f.in.new"]})
    assert site.seen == [("in", 1), ("old", 1)]
