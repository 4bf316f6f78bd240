"""Each kind of step, on a real router."""

import asyncio
import json
import threading
from datetime import timedelta

import pytest

from tardis_client import Reject, Retry, TimedOut
from tardis_client.flows import App, Flow, Outcome, RunRefused, _control
from tardis_client.flows._interpreter import maps
from tardis_client.flows._worker.emitter import Emitter
from tardis_client.flows._worker.functions import Function, WorkerFunctions
from tardis_client.flows._worker.resources import Resources
from tardis_client.flows.context import Context
from tests.harness import PATIENCE, until


def order(**options):
    flow = Flow("order", on="order.placed", key="order_id", start="charge", **options)
    flow.step("charge", run="do@1", next="parcel")
    flow.wait("parcel", signals={"parcel.delivered": "thank"}, timeout="14d", on_timeout="give_up")
    return flow.step("thank", run="do@1").step("give_up", run="fail@1")


async def finished(app, flow, props=None, key="k"):
    await app.start(flow, props, key=key)
    return await app.result(flow, key, timeout=3 * PATIENCE)


async def refusal(request):
    with pytest.raises(RunRefused) as caught:
        await request
    return caught.value.code


@pytest.mark.parametrize("one_router", [True, False])
async def test_events_start_and_signal_a_run_and_two_weeks_pass_at_once(app, outsider, time, monkeypatch, one_router):
    monkeypatch.setattr(Emitter, "__init__", lambda emitter, url: setattr(emitter, "one_router", one_router))
    app.add(order())
    async with app:
        await outsider.publish_many([("order.placed", {"order_id": n, "big": 2**70}) for n in (1, 2)])
        await time.skip("13d")
        revision = order().revision
        assert (await app.counts())[f"step=order/{revision}/parcel"] == 2
        await outsider.publish("parcel.delivered", {"order_id": 1, "by": "van"})
        await time.skip("2d")
        thanked, refunded = await app.get("order", 1), await app.get("order", "2")
    assert (thanked.status, thanked.revision) == ("done", revision)
    assert thanked.props == {"order_id": 1, "big": 2**70, "charge": True, "by": "van", "thank": True}
    assert (refunded.status, app.calls[-1]) == ("failed", "undo charge")
    assert [(entry.what, entry.step) for entry in refunded.history][3:] == [
        *[("entered", "parcel"), ("timeout", "parcel"), ("entered", "give_up"), ("error", "give_up")],
        *[("undoing", "charge"), ("undone", "charge"), ("failed", None)],
    ]
    assert timedelta(days=14) <= refunded.ended_at - refunded.started_at < timedelta(days=14, minutes=5)
    assert [event.type for event in await time.published("flow.*") if event.key == "order:1"] == [
        f"flow.shop.order.{topic}" for topic in ("task.charge", "wait.parcel", "task.thank", "done")
    ]


async def test_properties_merge_and_an_outcome_picks_the_edge(app):
    @app.step("look@1")
    def look(ctx):
        assert threading.current_thread() is not threading.main_thread()
        return Outcome("right", {"saw": ctx.props})

    flow = Flow("f", start="look", props={"a": "flow", "b": "flow", "c": "flow"})
    flow.step("look", run="look@1", props={"c": "step"}, next="left", outcomes={"right": "right"})
    app.add(flow.step("left", run="do@1").step("right", run="do@1"))
    async with app:
        run = await finished(app, "f", {"b": "run", "c": "run"})
    assert run.props == {"b": "run", "c": "run", "saw": {"a": "flow", "b": "run", "c": "step"}, "right": True}


async def test_a_task_is_tried_up_to_its_limit_under_one_effect_id(app, time):
    tries = []

    @app.step("flaky@1")
    async def flaky(ctx):
        tries.append((ctx.attempt, ctx.effect_id))
        if ctx.attempt == 1:
            raise Retry("later", after=3600)
        await asyncio.Event().wait()

    flow = Flow("f", start="a").step("a", run="flaky@1", max_attempts=3, timeout="20ms", on_failure="b")
    app.add(flow.step("b", run="do@1"))
    async with app:
        await app.start("f", key="k")
        await time.skip("59m")
        assert len(tries) == 1
        await time.skip("1h")
        run = await app.get("f", "k")
    assert tries == [(attempt, tries[0][1]) for attempt in (1, 2, 3)]
    assert (run.status, run.props["error"]) == ("done", "TimeoutError: flaky@1 ran past its time limit of 0.02 s")


@pytest.mark.parametrize(
    ("value", "error"), [(b"x", "cannot be written as JSON"), (3, "returned int"), (Outcome("odd"), "outcome 'odd'")]
)
async def test_a_step_that_returns_nonsense_fails_and_is_itself_undone(app, value, error):
    app.step("odd@1", undo="undo@1")(lambda ctx: value)
    app.add(Flow("f", start="a").step("a", run="odd@1"))
    async with app:
        run = await finished(app, "f")
    assert (run.status, app.calls) == ("failed", ["undo a"])
    assert error in run.error


async def test_branches_run_in_parallel_and_join_on_each_pass_of_a_loop(app):
    both = asyncio.Barrier(2)

    @app.step("meet@1")
    async def meet(ctx):
        await both.wait()

    app.step("count@1")(lambda ctx: Outcome("again" if ctx.props["n"] < 5 else "stop", {"n": ctx.props["n"] + 1}))
    flow = Flow("f", start="split").fork("split", branches=["a", "b"], join="both").join("both", next="count")
    flow.step("a", run="meet@1", next="both").step("b", run="meet@1", next="both")
    app.add(flow.step("count", run="count@1", outcomes={"again": "split", "stop": "end"}))
    async with app:
        run = await finished(app, "f", {"n": 1})
    assert [entry.step for entry in run.history].count("both") == 5


async def test_a_map_keeps_to_its_window_and_reduce_sees_item_order(app):
    running, most, last_began = set(), [], asyncio.Event()

    @app.step("square@1")
    async def square(ctx):
        running.add(ctx.index)
        most.append(len(running))
        if ctx.index == 39:
            last_began.set()
        if ctx.index < 2:
            await last_began.wait()
        running.remove(ctx.index)
        return ctx.item**2 + len(ctx.props["large"])

    app.step("list@1")(lambda ctx: {"squares": ctx.results})
    flow = Flow("f", start="a").map("a", over="items", run="square@1", window=3, reduce="list@1", next="b")
    app.add(flow.map("b", over="none", run="square@1", into="nothing"))
    async with app:
        run = await finished(app, "f", {"items": list(range(40)), "none": [], "large": "x" * 5000})
    assert (run.props["squares"], run.props["nothing"]) == ([n**2 + 5000 for n in range(40)], [])
    assert max(most) == 3


async def test_when_an_item_fails_the_finished_items_are_undone(app):
    released = []

    @app.step("hold@1", undo="release@1")
    async def hold(ctx):
        if ctx.item == "c":
            raise Reject("sold out")
        return ctx.item.upper()

    app.step("release@1")(lambda ctx: released.append((ctx.item, ctx.result)))
    app.add(Flow("f", start="each").map("each", over="items", run="hold@1", window=1))
    async with app:
        run = await finished(app, "f", {"items": list("abcd")})
        wrong = await finished(app, "f", {"items": "abcd"}, key="wrong")
    assert (run.error, released) == ("each: item 2: sold out", [("b", "B"), ("a", "A")])
    assert "'items' must be a list" in wrong.error


async def test_a_signal_that_comes_before_its_wait_or_its_run_is_not_missed(app, time):
    began, go = asyncio.Event(), asyncio.Event()

    @app.step("slow@1")
    async def slow(ctx):
        began.set()
        await go.wait()

    flow = Flow("f", start="a").step("a", run="slow@1", next="one")
    app.add(flow.wait("one", signals={"first": "two"}).wait("two", signals={"second": "end"}))
    async with app:
        assert await app.signal("f", "k", "second", {"b": 2}) == "kept_for_start"
        assert await app.get("f", "k") is None
        await app.start("f", key="k")
        await began.wait()
        assert await app.signal("f", "k", "first", {"a": 1}) == "kept"
        go.set()
        run = await app.result("f", "k", timeout=PATIENCE)
    assert (run.status, run.props) == ("done", {"a": 1, "b": 2})


async def test_a_wait_that_loses_a_race_leaves_no_timer_and_does_not_keep_the_run_open(app, time, outsider):
    flow = Flow("f", start="race").fork("race", branches=["boss", "deputy"], join="first").join("first", need=1)
    flow.wait("boss", signals={"boss.agreed": "first"}, timeout="1d", on_timeout="late").step("late", run="do@1")
    app.add(flow.wait("deputy", signals={"deputy.agreed": "first"}, timeout="2d"))
    async with app:
        await app.start("f", key="k", wait=True)
        assert await app.signal("f", "k", "deputy.agreed") == "delivered"
        before = await outsider.get_state("f:k", of="flows.shop.runs", fields="all")
        assert (await app.get("f", "k")).status == "done"
    # With no worker left, a timer that fired would be pending for nobody, and this would not return.
    await time.skip("3d")
    await time.wait_until_handled()
    assert len(await time.published("flows.shop.run.timer")) == 2
    assert not [name for name in before.fields if name.startswith("timer")]
    assert app.calls == []


async def test_the_sender_learns_why_a_request_was_refused(app, time, outsider):
    flow = Flow("door", start="shut", strict=True).wait("shut", signals={"open": "ajar"})
    app.add(flow.wait("ajar", signals={"close": "shut", "remove": "end"}))
    async with app:
        assert await refusal(app.signal("door", "k", "open")) == "no_run"
        await app.start("door", key="k")
        assert await refusal(app.signal("door", "k", "close")) == "not_allowed"
        assert await refusal(app.signal("door", "k", "opne")) == "unknown_signal"
        assert await refusal(app.start("door", key="k", wait=True)) == "exists"
        assert await refusal(app.start("dor")) == "unknown_flow"
        assert await refusal(app.retry("door", "k")) == "not_parked"
        await outsider.publish("remove", "", key="k")
        await time.wait_until_handled()
        assert (await time.published("flow.shop.door.refused"))[-1].json()["code"] == "not_allowed"
        assert [await app.signal("door", "k", name) for name in ("open", "remove")] == ["delivered"] * 2
        assert await refusal(app.cancel("door", "k")) == "ended"


async def test_a_transaction_undoes_only_its_own_steps_and_a_cancel_undoes_the_rest(app, time):
    flow = Flow("f", start="pay").step("pay", run="do@1", next="book")
    flow.transaction("book", start="hotel", on_failure="ask").wait("ask", signals={"never": "end"})
    flow.step("hotel", run="do@1", next="car").step("car", run="do@1", next="flight")
    app.add(flow.step("flight", run="fail@1", props={"message": "no seats"}))
    async with app:
        await app.start("f", key="k")
        await time.wait_until_handled()
        assert app.calls == ["pay", "hotel", "car", "undo car", "undo hotel"]
        assert (await app.get("f", "k")).props["error"] == "flight: no seats"
        await app.cancel("f", "k", "changed my mind")
        run = await app.result("f", "k", timeout=PATIENCE)
    assert (run.status, run.error, app.calls[5:]) == ("cancelled", "changed my mind", ["undo pay"])


async def test_an_undo_that_keeps_failing_parks_the_run_for_a_tool_without_the_code(app, time):
    broken = {"mended", "skipped"}

    @app.step("refund@1")
    async def refund(ctx):
        if ctx.key in broken:
            raise Retry("the bank is shut")

    flow = Flow("f", start="a").step("a", run="do@1", next="b").step("b", run="do@1", undo="refund@1", next="c")
    app.add(flow.step("c", run="fail@1"))
    tool = App("shop")
    async with app:
        await app.ready()
        for key in broken:
            await tool.start("f", key=key)
        await time.skip("1h")
        parked = [(run.key, run.error) async for run in tool.list(status="parked")]
        assert parked == [(key, "b: the undo refund@1: the bank is shut") for key in ("mended", "skipped")]
        assert "undo a" not in app.calls
        broken.remove("mended")
        await tool.retry("f", "mended")
        await tool.retry("f", "skipped", skip=True)
        await time.wait_until_handled()
        exported = json.loads(json.dumps([run async for run in tool.export("f")]))
        await tool.close()
    assert [run["status"] for run in exported] == ["failed"] * 2
    assert ["skipped" in [entry["what"] for entry in run["history"]] for run in exported] == [False, True]
    assert app.calls.count("undo a") == 2


async def test_a_finished_run_is_kept_for_its_time_and_then_its_key_is_free(app, time):
    app.add(Flow("f", start="a", keep="1d").step("a", run="do@1"))
    async with app:
        first = await finished(app, "f")
        await time.skip("23h")
        assert await refusal(app.cancel("f", "k")) == "ended"
        await time.skip("2h")
        assert await app.get("f", "k") is None
        assert (await finished(app, "f")).id != first.id


async def test_a_resource_is_opened_once_and_closed_with_the_worker(app):
    life = []

    @app.resource("pool")
    async def pool():
        life.append("open")
        await asyncio.sleep(0)
        yield "the pool"
        life.append("closed")

    app.step("use@1", uses=["pool"])(lambda ctx: ctx.resources["pool"])
    app.add(Flow("f", start="a").map("a", over="n", run="use@1", into="got"))
    async with app:
        assert (await finished(app, "f", {"n": 8})).props["got"] == ["the pool"] * 8
    assert life == ["open", "closed"]


async def test_a_long_loop_keeps_the_two_ends_of_its_history_and_takes_one_event_a_step(app, time):
    @app.step("count@1")
    async def count(ctx):
        return Outcome("again" if ctx.props["n"] < 599 else "stop", {"n": ctx.props["n"] + 1})

    app.add(Flow("f", start="a").step("a", run="count@1", outcomes={"again": "a", "stop": "end"}))
    async with app:
        run = await finished(app, "f", {"n": 0})
    numbers = [entry.number for entry in run.history]
    assert (run.props, numbers[0], numbers[-100:]) == ({"n": 600}, 0, list(range(1102, 1202)))
    assert len(numbers) < 1202
    assert len(await time.published("flows.shop.job.*")) < 100


async def test_a_function_that_turns_slow_stops_holding_up_signals(app, time):
    stuck, go = [], asyncio.Event()

    @app.step("moody@1")
    async def moody(ctx):
        if ctx.props.get("stick"):
            stuck.append(ctx.key)
            await go.wait()

    app.add(Flow("f", start="a").step("a", run="moody@1", next="w").wait("w", signals={"go": "end"}))
    async with app:
        for _ in range(5):
            await app.start("f")
            await time.wait_until_handled()
        await app.start("f", {"stick": True}, key="first")
        await until(lambda: stuck)
        await until(lambda: not app._worker._functions.is_quick("moody@1"))
        await app.start("f", {"stick": True}, key="second")
        await until(lambda: len(stuck) == 2)
        assert await app.signal("f", "second", "go") == "kept"
        go.set()


async def test_bad_events_become_dead_letters_that_say_why(app, time, outsider):
    app.add(order())
    async with app:
        await outsider.publish("order.placed", "not JSON")
        await outsider.publish("flows.shop.run.signal", {"nmae": "x"}, key="order:1")
        await outsider.publish("flows.shop.run.cancel", {})
        failures = await time.wait_until_handled(allow_failures=True)
    assert [failure.dead for failure in failures] == [True] * 3
    for cause in ("its payload has no 'order_id'", "a signal has no 'nmae'", "its key must be FLOW:KEY"):
        assert any(cause in failure.error for failure in failures)


async def test_requests_wait_for_the_first_worker_however_late_it_comes(app, time):
    app.add(order())
    await app.start("order", {"order_id": 1})
    with pytest.raises(TimedOut, match="no worker of 'shop' answered") as caught:
        await app.signal("order", 1, "parcel.delivered", timeout=0.5)
    assert caught.value.maybe_stored
    await time.skip("1h")
    async with app:
        assert (await app.result("order", 1, timeout=PATIENCE)).status == "done"


async def test_a_step_may_close_its_own_app(app):
    @app.step("quit@1")
    async def quit(ctx):
        await app.close()

    app.add(Flow("f", start="a").step("a", run="quit@1"))
    await app.start("f", key="k")
    await app.run()
    async with app:
        assert (await app.result("f", "k", timeout=PATIENCE)).status == "done"


async def test_a_map_with_more_results_than_one_commit_deletes_finishes_and_clears_them(
    app, time, outsider, monkeypatch
):
    monkeypatch.setattr(maps, "MOST_FIELDS", 50)

    @app.step("double@1")
    async def double(ctx):
        return 2 * ctx.item

    app.add(Flow("f", start="a").map("a", over="items", run="double@1", window=64, into="items"))
    async with app:
        await app.start("f", {"items": list(range(200))}, key="k")
        await time.wait_until_handled(timeout=3 * PATIENCE)
        assert (await app.get("f", "k")).props == {"items": list(range(0, 400, 2))}
    state = await outsider.get_state("f:k", of="flows.shop.runs", fields="all")
    assert (list(state.fields), state.expires_at is None) == ([], False)


async def test_a_step_that_publishes_more_than_a_commit_holds_fails_and_does_not_stand_still(app):
    @app.step("flood@1")
    async def flood(ctx):
        for _ in range(16):
            ctx.publish("page", "x" * 600_000)

    app.add(Flow("f", start="a").step("a", run="flood@1", max_attempts=1))
    async with app:
        run = await finished(app, "f")
    assert run.status == "failed"
    assert "the events that this step publishes" in run.error


async def test_a_wide_map_with_large_settings_fits_its_commits(app):
    app.step("index@1")(lambda ctx: ctx.index)
    flow = Flow("f", start="a").map("a", over="n", run="index@1", window=256, into="n", props={"text": "x" * 120_000})
    app.add(flow)
    async with app:
        assert (await finished(app, "f", {"n": 70})).props == {"n": list(range(70))}


async def test_a_close_may_give_more_grace_than_the_app_has(start_router):
    router, began, go, ended = start_router(), asyncio.Event(), asyncio.Event(), asyncio.Event()
    app = App("shop", url=router.url, grace=0)

    @app.step("slow@1")
    async def slow(ctx):
        began.set()
        await go.wait()
        ended.set()

    app.add(Flow("f", start="a").step("a", run="slow@1"))
    async with app:
        await app.start("f")
        await began.wait()
        closing = asyncio.create_task(app.close(grace=PATIENCE))
        await until(lambda: router.counts("flows.shop.runs")["nodes"] == 0)
        await asyncio.wait([closing], timeout=0.2)  # It must not end, so there is nothing to wait for.
        go.set()
        await closing
    assert ended.is_set()


async def test_the_result_of_a_key_that_has_no_run_is_an_error(app, monkeypatch):
    monkeypatch.setattr(_control, "START_WITHIN", 0)
    app.add(order())
    async with asyncio.timeout(PATIENCE), app:
        assert await refusal(app.result("order", 404)) == "no_run"
        assert await refusal(app.result("odrer", 404)) == "unknown_flow"
        assert [run async for run in app.list()] == []
        await app.start("order", {"order_id": 404}, wait=True)


@pytest.mark.parametrize("by_event", [True, False])
async def test_a_result_outwaits_a_start_that_no_worker_has_taken_yet(app, outsider, time, monkeypatch, by_event):
    monkeypatch.setattr(_control, "START_WITHIN", 0)
    flow = app.add(Flow("f", on="go", key="id", start="a").step("a", run="do@1"))
    async with app:
        await app.ready(PATIENCE)
    await (outsider.publish("go", {"id": 1}) if by_event else app.start(flow, key=1))
    result = asyncio.create_task(app.result(flow, 1))
    async with asyncio.timeout(PATIENCE):
        while not await time.published("flows.shop.check"):
            await asyncio.sleep(0.01)
        async with app:
            assert (await result).status == "done"


async def test_a_thread_that_was_given_up_on_does_not_hold_up_later_steps():
    began, free = threading.Event(), threading.Event()
    registered = {"stick@1": Function(lambda ctx: began.set() or free.wait()), "quick@1": Function(lambda ctx: 1)}
    functions, context = WorkerFunctions(registered, Resources({})), Context("f", "k", "a", {}, {}, "e", 1)
    stuck = asyncio.create_task(functions.call("stick@1", context, (), None))
    try:
        await until(began.is_set)
        while stuck.cancel():  # As the step's timeout does, and then `handler_limit`.
            await asyncio.sleep(0)
        later = asyncio.create_task(functions.call("quick@1", context, (), None))
        await until(later.done)
        assert later.result() == 1
    finally:
        free.set()
        await functions.close()
