"""Flows that listen to the events of flows come to rest."""

from collections import Counter

import pytest

from tardis_client.flows import App, Flow, FlowError
from tests.harness import until


def one_step(name, **options):
    return Flow(name, start="work", **options).step("work", run="do@1")


async def runs_at_rest(app, time):
    await time.skip("1s")
    return Counter([run.flow async for run in app.list()])


@pytest.mark.parametrize("key", [None, "key"])
async def test_a_flow_on_everything_runs_once_for_one_event(app, outsider, time, key):
    app.add(one_step("audit", on="*", key=key))
    async with app:
        await app.ready()
        await outsider.publish("thing", {"key": "k"})
        assert await runs_at_rest(app, time) == {"audit": 1}
    assert not await time.published("flow.*.refused")


async def test_flows_start_each_other_but_not_in_a_circle(app, time):
    for name in "ab":
        app.add(one_step(name, on="flow.*", key="run"))
    async with app:
        await app.start("a", key="first")
        assert await runs_at_rest(app, time) == {"a": 1, "b": 1}
    assert [event.json()["via"] for event in await time.published("flow.shop.b.done")] == [["flow.shop.a.task.work"]]


async def test_a_flow_waits_for_the_end_of_one_that_it_started(app, time):
    parent = Flow("parent", key="key", start="away").wait("away", signals={"flow.shop.child.done": "end"})
    app.add(parent)
    app.add(one_step("child", on="flow.shop.parent.wait.away", key="key"))
    async with app:
        await app.start(parent, key="k")
        assert await runs_at_rest(app, time) == {"parent": 1, "child": 1}
        run = await app.get(parent, "k")
    assert run.status == "done" and "via" not in run.props


async def test_a_refusal_that_is_a_signal_is_refused_only_once(app, time):
    app.add(Flow("a", key="key", strict=True, start="w").wait("w", signals={"flow.shop.a.refused": "end"}))
    async with app:
        await app.cancel("a", "k", wait=False)
        await runs_at_rest(app, time)
    assert [event.json()["request"] for event in await time.published("flow.*")] == ["cancel", "signal"]


async def test_a_topology_on_everything_does_not_take_its_own_edges(app, outsider, time):
    stream = Flow("all", mode="stream", on="*", start="first")
    app.add(stream.step("first", run="do@1", next=["second"]).step("second", run="do@1"))
    async with app:
        await app.ready()
        await outsider.publish("thing", {})
        await runs_at_rest(app, time)
        assert await time.published("flows.shop.edge.*")
    assert app.calls == ["first", "second"]


def test_naming_the_engines_own_events_is_an_error(app):
    waits = Flow("a", start="w").wait("w", signals={"flows.shop.run.signal": "end"})
    for flow in (one_step("a", on="flows.*"), waits):
        with pytest.raises(FlowError, match="the engine's own"):
            app.add(flow)


@pytest.mark.parametrize("mode", ["run", "stream"])
async def test_a_flow_whose_step_feeds_its_own_on_is_stopped_and_flagged(router, clients, mode):
    app, calls = App("shop", url=router.url), []

    @app.step("note@1")
    async def note(ctx):
        calls.append(ctx.flow)
        ctx.publish("order.noted" if ctx.flow == "second" else "audit.done", {})

    for name, on in (("first", "order.*"), ("second", "audit.*")):
        app.add(Flow(name, on=on, start="note", mode=mode).step("note", run="note@1"))
    async with app:
        await app.ready()
        router.publish("order.placed", {})
        [item] = await until(lambda: router.status()["attention"])
        [letter] = router.call(f"/v1/clients/{item['client']}/dead")["events"]
        assert calls == ["first", "second"] and "the flow 'first' would feed itself" in letter["error"]
        router.call(f"/v1/clients/{item['client']}/dead/resend", {})
        await until(lambda: len(calls) == 3 and router.status()["totals"]["dead"])


async def test_a_flow_that_waits_may_start_itself_again(app, time):
    flow = Flow("monthly", on="bill", start="rest").wait("rest", timeout="30d", on_timeout="again")
    app.add(flow.step("again", run="publish@1", props={"type": "bill"}))
    async with app:
        await app.start(flow)
        await time.skip("100d")
        assert await runs_at_rest(app, time) == {"monthly": 1}  # The finished ones have expired.
    assert len(await time.published("bill")) == 3
