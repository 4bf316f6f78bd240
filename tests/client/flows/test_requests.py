"""Requests on a run: what they say beforehand, that they count once, and how they show on the run."""

import tomllib

import pytest

from tardis_client import Reject, TimedOut
from tardis_client.flows import App, Flow, RunRefused, SyncApp
from tests.client.flows.rig import Rig
from tests.harness import PATIENCE, TARDIS, until, wait_for


def expense():
    flow = Flow("expense", start="book").step("book", run="do@1", next="manager")
    flow.wait("manager", signals={"approve": "finance"}).wait("finance", signals={"approve": "pay"}, timeout="1d")
    return flow.step("pay", run="do@1")


async def waiting(app, time, flow=None):
    app.add(flow or expense())
    await app.__aenter__()
    await app.start("expense", key="k")
    await time.wait_until_handled()


async def test_a_signal_that_is_sent_twice_or_from_two_dialogs_passes_one_stage(app, time):
    await waiting(app, time)
    said = await app.preview("expense", "k", "signal", "approve")
    assert said.message == "The signal ends the wait at 'manager'. The run goes on to 'finance'."
    assert [await app.signal("expense", "k", "approve", id="one") for _ in range(2)] == ["delivered"] * 2
    for at in (said.at, "manager"):
        with pytest.raises(RunRefused, match="is at finance, not at the wait") as refusal:
            await app.signal("expense", "k", "approve", at=at)
        assert refusal.value.code == "moved_on"
    run = await app.get("expense", "k")
    assert [(each.step, each.signals, bool(each.due)) for each in run.activities] == [("finance", ["approve"], True)]
    assert [each.state for each in run.requests] == ["done", "refused", "refused"]


async def test_requests_show_on_the_run_while_no_worker_runs_and_then_with_their_outcomes(app, time):
    await waiting(app, time)
    await app.close()
    assert (await app.preview("expense", "k", "cancel")).message == (
        "'manager' is called off. These are undone, in this order: 'book' by undo@1. "
        "Finished steps that have no undo stay done, and the run ends as cancelled."
    )
    with pytest.raises(TimedOut) as unanswered:
        await app.cancel("expense", "k", timeout=0.2)
    await app.signal("expense", "k", "approve", wait=False)
    queued = (await app.get("expense", "k")).requests
    assert [(each.kind, each.name, each.state) for each in queued] == [
        ("cancel", None, "queued"),
        ("signal", "approve", "queued"),
    ]
    async with app:
        assert await app.cancel("expense", "k", id=unanswered.value.event_id) == "cancelling"
        await time.wait_until_handled()
        run = await app.get("expense", "k")
    assert [(each.id, each.code) for each in run.requests] == [(queued[0].id, "cancelling"), (queued[1].id, "undoing")]


async def test_a_skipped_undo_is_announced_and_stays_on_the_run(app, time):
    @app.step("jam@1")
    async def jam(ctx):
        raise Reject("jammed")

    flow = Flow("expense", start="a").step("a", run="do@1", next="b").step("b", run="do@1", undo="jam@1", next="c")
    await waiting(app, time, flow.step("c", run="fail@1"))
    first = await app.preview("expense", "k", "retry")
    assert first.message.startswith("The run tries the undo jam@1 of 'b' again.")
    await app.retry("expense", "k", at=first.at)
    await time.skip("1s")
    with pytest.raises(RunRefused, match="parked anew"):
        await app.retry("expense", "k", skip=True, at=first.at)
    said = await app.preview("expense", "k", "skip")
    assert said.message.startswith(
        "The undo jam@1 is given up, so the effect of 'b' stays for you to put right. "
        "These are undone, in this order: 'a' by undo@1."
    )
    await app.retry("expense", "k", skip=True, at=said.at)
    await app.result("expense", "k")
    assert [(run.status, run.not_undone) async for run in app.list()] == [("failed", ["b"])]


@pytest.mark.parametrize("lost", ["task", "item"])
def test_skipping_a_parked_step_goes_on_without_it_and_undoes_nothing(lost):
    flow = Flow("f", start="charge").step("charge", run="charge@1", undo="refund@1", next="task")
    flow.step("task", run="task@1", next="map").map("map", over="n", run="item@1", next="last")
    rig = Rig(flow.step("last", run="last@1"))
    called = []

    def do(job):
        called.append(job["function"])
        return {"error": "gone", "lost": True} if job["function"] == f"{lost}@1" and job.get("index", 1) == 1 else {}

    rig.start(n=3)
    rig.drain(do)
    assert (rig.status, rig.ask("retry", skip=True)) == ("parked", "resumed")
    rig.drain(do)
    assert (rig.status, called[-1], "refund@1" in called) == ("done", "last@1", False)
    assert rig.head["in_doubt"] == ["task" if lost == "task" else "map"]


def test_a_step_with_only_outcomes_cannot_be_skipped_and_a_cancel_leaves_it_in_doubt():
    rig = Rig(Flow("f", start="a").step("a", run="a@1", outcomes={"yes": "end"}))
    rig.start()
    rig.drain(lambda job: {"error": "gone", "lost": True})
    assert [rig.ask("retry", skip=True), rig.status, rig.ask("cancel")] == ["cannot_skip", "parked", "cancelling"]
    assert (rig.status, rig.head["in_doubt"]) == ("cancelled", ["a"])


async def test_a_map_shows_its_progress_and_names_the_item_that_fails(app, time):
    @app.step("item@1")
    async def item(ctx):
        assert ctx.item != 7, "unlucky"

    flow = Flow("expense", start="all", props={"n": 40}).map("all", over="n", run="item@1", backoff="1h")
    await waiting(app, time, flow)
    run = await app.get("expense", "k")
    assert run.maps == [("all", 39, 40)]
    assert [(each.item, each.state, each.error) for each in run.activities] == [(7, "retrying", run.history[-1].detail)]
    assert run.history[-1].detail.startswith("item 7: AssertionError: unlucky")


async def test_attention_names_parked_runs_and_missing_functions_and_nothing_of_a_healthy_app(router):
    def items():
        return [(each["kind"], each.get("flow"), each["count"]) for each in router.status()["attention"]]

    def release(*functions):
        app = App("shop", url=router.url)
        for name in functions:
            app.step(name)(lambda ctx: None)
        flow = Flow("f", start="a").step("a", run=functions[0], undo="fail@1", next="w")
        app.add(flow.wait("w", signals={"go": "b"}).step("b", run=functions[-1]))
        return app

    async with release("a@1", "b@1") as old:
        for key in "xyz":
            await old.start("f", key=key)
        await until(lambda: router.call("/v1/clients/flows.shop.runs/labels")["labels"].get("status=f/waiting") == 3)
        assert items() == []
        await old.cancel("f", "x"), await old.cancel("f", "y")
        await until(lambda: items() == [("parked", "f", 2)])
    assert items() == [("parked", "f", 2), ("no_worker", None, 0)]
    async with release("a@1", "b@2") as new:
        await new.signal("f", "z", "go")
        await until(lambda: items() == [("parked", "f", 2), ("no_function", None, 1)])
        assert [(each.state, each.function) for each in (await new.get("f", "z")).activities] == [("no_worker", "b@1")]


SHOP = """
from tardis_client.flows import App, Flow

app = App("shop")
flow = Flow("expense", on="expense.filed", key="id", start="w").wait("w", signals={"approve": "tell"})
app.add(flow.step("tell", run="publish@1", props={"type": "expense.approved"}))
"""


def test_a_web_view_steers_runs_with_a_token_that_can_do_no_more(start_router, spawn, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    made = [spawn([*TARDIS, "token", "new", *options]) for options in (["--worker", "shop:app"], ["--steer", "shop"])]
    assert [each.popen.wait(PATIENCE) for each in made] == [0, 0]
    worker, steering = (each.stderr.split("TARDIS_TOKEN=")[1].split()[0] for each in made)
    assert tomllib.loads(made[0].stdout)["auth"]["tokens"][0]["subscribe"][2:] == ["approve", "expense.filed"]
    router = start_router(toml="".join(each.stdout for each in made))
    process = spawn([*TARDIS, "worker", "shop:app"], {"TARDIS_URL": router.url, "TARDIS_TOKEN": worker})
    with SyncApp("shop", url=router.url, token=steering) as shop:
        wait_for(lambda: shop.flows())
        assert shop.start("expense", {"id": 17}, wait=True) == "17"
        [wait] = shop.get("expense", 17).activities
        assert shop.preview("expense", 17, "signal", "approve").at == wait.id
        assert shop.signal("expense", 17, "approve", {"sum": 10.0}, at=wait.id) == "delivered"
        assert (shop.result("expense", 17).status, [run.key for run in shop.list()]) == ("done", ["17"])
    for path, body in [
        ("/v1/events", {"type": "flows.shop.catalog.store", "payload": "{}"}),
        ("/v1/clients/flows.shop.runs/pull", {"types": ["flows.shop.run.*"]}),
        ("/v1/clients/flows.other.runs/state", None),
        ("/v1/status", None),
    ]:
        assert router.request(path, body, token=steering)[0] == 403
    assert "unsubscribe" not in process.stderr
