"""The graphs, counts and lists of flows show what took place, and nothing else."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tardis_client import Retry
from tardis_client.flows import Flow
from tests.harness import PATIENCE, until
from tests.web.page.flow_scenes import box, expense, lit, nothing, notice, rejects, says, working

pytestmark = pytest.mark.asyncio(loop_scope="module")


def held():
    """A function that returns once its event is set."""
    go = asyncio.Event()

    async def function(ctx):
        await go.wait()

    return function, go


async def test_a_map_shows_its_progress_and_names_the_item_that_is_retrying(router, open_page):
    go, tries = asyncio.Event(), []

    async def price(ctx):
        if ctx.index == 3 and ctx.attempt == 1:
            raise Retry("<b>no price</b>", after=3600)
        tries.append(ctx.index)
        if ctx.index >= 30:
            await go.wait()

    flow = Flow("quote", start="prices").map("prices", over="items", run="price@1")
    async with working(router, flow, price=price) as app:
        await app.start("quote", {"items": 40}, key="7")
        page = await open_page(f"{router.url}/#/flows/shop/quote/7")
        await says(page, "prices", "29 of 40 done, retrying")
        await expect(page.locator(".now li")).to_contain_text(["29 of 40 items done", "prices, item 3"])
        await expect(page.locator(".now")).to_contain_text("next try")
        [timer] = router.call("/v1/delayed")["events"]
        router.call("/v1/clients/flows.shop.runs/pending/retry", {"seqs": [timer["seq"]]})
        await says(page, "prices", "30 of 40 done")
        await expect(page.locator(".now li")).to_have_count(1)
        await expect(page.locator(".history")).to_contain_text("item 3: <b>no price</b>")
        go.set()
        await says(page, "prices", "passed")


@pytest.mark.parametrize("onward", ["next", "end", "failure"])
async def test_a_step_that_ends_after_a_cancel_lights_no_edge(router, open_page, onward):
    go = asyncio.Event()

    async def slow(ctx):
        await go.wait()
        if onward == "failure":
            await rejects(ctx)

    flow = Flow("order", start="slow").step(
        "slow", run="slow@1", next="end" if onward == "end" else "b", on_failure="b"
    )
    async with working(router, flow.step("b", run="pass@1"), slow=slow) as app:
        await app.start("order", key="7")
        page = await open_page(f"{router.url}/#/flows/shop/order/7")
        await until(lambda: router.counts("flows.shop.steps")["in_flight"])
        await app.cancel("order", "7")
        go.set()
        await expect(page.locator(".heading .badge").first).to_have_text("Cancelled")
        await says(page, "b", "not reached")
        assert await lit(page) == {"(start) slow"}


async def test_the_loser_of_a_race_does_not_reach_the_join(router, open_page):
    slow, go = held()
    flow = Flow("race", start="both").fork("both", branches=["slow", "word", "never"], join="first")
    flow.step("slow", run="slow@1", next="first").wait("word", signals={"go": "first"})
    flow.wait("never", signals={"no": "first"}).join("first", need=1)
    async with working(router, flow, slow=slow) as app:
        await app.start("race", key="7")
        await until(lambda: router.counts("flows.shop.steps")["in_flight"])
        await app.signal("race", "7", "go")
        go.set()
        await app.result("race", "7", timeout=PATIENCE)
    page = await open_page(f"{router.url}/#/flows/shop/race/7")
    for step, text in {"slow": "passed", "never": "called off", "first": "passed", "both": "entered"}.items():
        await says(page, step, text)
    assert await lit(page) == {
        "(start) both",
        "both slow",
        "both word",
        "both never",
        "word first",
        "first (after first)",
    }


async def test_a_failure_in_a_transaction_halts_its_other_branch_and_an_unusable_result_did_happen(router, open_page):
    slow, go = held()

    async def odd(ctx):
        await until(lambda: router.counts("flows.shop.steps")["in_flight"] == 2)
        return "not a dict"

    flow = Flow("trip", start="booking").transaction("booking", start="both", next="go", on_failure="stay")
    flow.fork("both", branches=["slow", "odd"], join="met").join("met")
    flow.step("slow", run="slow@1", next="met").step("odd", run="odd@1", next="met")
    async with working(router, flow.step("go", run="pass@1").step("stay", run="pass@1"), slow=slow, odd=odd) as app:
        await app.start("trip", key="7")
        page = await open_page(f"{router.url}/#/flows/shop/trip/7")
        await says(page, "odd", "ran, unusable")
        go.set()
        await says(page, "stay", "passed")
    await says(page, "both", "called off")
    await expect(page.locator(".history")).to_contain_text("odd ran, and its effect happened")
    inside = {"(start) booking", "booking both", "both slow", "both odd"}
    assert await lit(page) == inside | {"(end of booking) stay", "stay (after stay)"}


async def test_counts_say_whose_they_are_and_runs_without_their_function_say_so(router, open_page):
    def order(last):
        return Flow("order", start="hold").wait("hold", signals={"go": "last"}).step("last", run=f"{last}@1")

    old = order("mail")
    async with working(router, old, mail=nothing) as app:
        for key in "ab":
            await app.start("order", key=key, wait=True)
    async with working(router, order("pass")) as app:
        await app.start("order", key="c", wait=True)
        page = await open_page(f"{router.url}/#/flows/shop/order")
        await expect(page.get_by_role("link", name="Waiting 3")).to_be_visible()
        await expect(page.locator(".scope")).to_contain_text("of all revisions")
        await page.get_by_role("link", name=f"{old.revision[:7]} 2 runs").click()
        await expect(page.locator(".scope")).to_contain_text(f"of revision {old.revision} only")
        await page.get_by_role("link", name="Waiting 2").click()
        await expect(page.locator(".runs .name")).to_have_text(["a", "b"])

        await app.signal("order", "a", "go")
        await page.goto(f"{router.url}/#/flows/shop/order")
        await expect(page.locator(".runs li").first).to_contain_text("No worker has a function")
        await notice(page, "No running worker has mail@1").get_by_role("link", name="1 run there").click()
        await says(page, "last", "1 run, no worker")
        await page.locator(".runs a").click()
        await says(page, "last", "no worker")
        await expect(notice(page, "It waits for mail@1")).to_be_visible()
    async with working(router, old, mail=nothing):
        await says(page, "last", "passed")
        await page.goto(f"{router.url}/#/flows/shop/order")
        await expect(page.locator(".below")).to_contain_text(old.revision)
        await expect(notice(page, "No running worker has")).to_have_count(0)


async def test_a_flow_says_when_no_worker_has_an_undo_that_a_run_needs(router, open_page):
    async with working(router, expense()) as app:
        await app.start("expense", key="7", wait=True)
        page = await open_page(f"{router.url}/#/flows/shop/expense")
        await says(page, "manager", "1 run")
    async with working(router, refund=None, charge=None) as app:
        await app.cancel("expense", "7")
        await expect(notice(page, "No running worker has")).to_be_visible()
        await page.locator(".runs a").click()
        await says(page, "charge", "undo waits")
        await expect(notice(page, "It waits for refund@1")).to_be_visible()


async def test_a_steps_card_has_its_undo_props_and_deadline_and_the_list_says_how_a_run_ended(router, open_page):
    async with working(router, expense()) as app:
        await app.start("expense", key="7", wait=True)
        page = await open_page(f"{router.url}/#/flows/shop/expense/7?step=charge")
        card = page.locator(".step-card")
        await expect(card).to_contain_text("refund@1 (the function's own)")
        await expect(card).to_contain_text('"fee": 2.0')
        await box(page, "manager").click()
        await expect(card).to_contain_text(re.compile(r"Deadline.*\(in 1[34] days\)"))
        await app.signal("expense", "7", "decline")
        await page.get_by_role("link", name="expense", exact=True).click()
        await expect(page.locator(".runs li")).to_contain_text("ended at manager with decline")


async def test_a_topology_counts_a_keyed_start_once_and_shows_paused_and_removed_components(router, open_page):
    async def onward(ctx):
        return ctx.props

    def words(last):
        flow = Flow("words", mode="stream", on="word", start="first").step("first", run="on@1", key="word", next=last)
        return flow.step(last, run="pass@1")

    def row(name):
        return page.get_by_role("row").filter(has=page.get_by_role("link", name=name, exact=True))

    async with working(router, words("count"), on=onward):
        router.call("/v1/clients/flows.shop.words.count/pause", {})
        for word in "abc":
            router.publish("word", f'{{"word": "{word}"}}')
        page = await open_page(f"{router.url}/#/flows/shop/words")
        await says(page, "count", "paused, 3 pending events, 0 dead letters")
        await expect(row("first").locator('[data-label="Handled"]')).to_have_text("3")
    async with working(router, words("tally"), on=onward):
        await expect(notice(page, "count is not in this revision")).to_contain_text("3 pending events")
        await expect(row("count")).to_contain_text("Removed")
