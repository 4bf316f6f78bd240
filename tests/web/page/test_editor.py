"""Drawing flows in the editor and running them: by mouse, by keyboard and by tapping."""

import re

import pytest
from playwright.async_api import expect

from tardis_client.flows._document import schema
from tests.cli.test_demo import page_of
from tests.harness import TARDIS, until
from tests.web.page.drawing import (
    DESKTOP,
    EXPENSE,
    PHONE,
    begin,
    box,
    confirm_deploy,
    deploy,
    deployed,
    dialog,
    drag,
    drag_to_canvas,
    editor_url,
    entry,
    field,
    has_steps,
    is_marked,
    is_sound,
    item,
    office,
    plus,
    type_into,
)
from tests.web.page.scenes import button

pytestmark = pytest.mark.asyncio(loop_scope="module")


def has_status(page, status):
    return expect(page.locator(".heading .badge").first).to_have_text(status)


async def start_run(page, key):
    await button(page, "Start a run").click()
    await type_into(dialog(page).get_by_label("Properties"), '{"amount": 400}')
    await type_into(dialog(page).get_by_role("textbox", name="Key"), key)
    await button(dialog(page), "Start").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text(key)


async def approve(page):
    await has_status(page, "Waiting")
    await button(page, "Signal").click()
    await button(dialog(page), "Send signal").click()
    await has_status(page, "Done")


async def back_to_flow(page):
    await page.locator(".crumbs").get_by_role("link", name="expense").click()


async def test_an_approval_is_drawn_with_the_mouse_and_changed_while_a_run_waits(router, open_page):
    async with office(router) as app:
        page = await open_page(f"{router.url}/#/flows", **DESKTOP)
        await expect(button(page, "New flow")).to_be_visible()
        fetched = await page.evaluate("performance.getEntriesByType('resource').map(({name}) => name)")
        assert [url for url in fetched if url.endswith(("canvas.js", "editor.css"))] == []
        await begin(page, "expense")
        await expect(item(page, "reserve@1")).to_contain_text("Does the <b>reserve</b>.")

        await drag_to_canvas(page, "reserve@1")
        await drag(page, item(page, "release@1"), field(page, "Undo"))
        await drag(page, item(page, "Wait"), plus(page, "reserve to the end"))
        await type_into(field(page, "Signal 1"), "approved")
        await drag(page, item(page, "pay@1"), plus(page, "wait, approved, to end"))
        await drag_to_canvas(page, "fail@1")
        await is_marked(page, "fail")
        await expect(page.get_by_role("list", name="Mistakes")).to_contain_text("nothing leads to it")
        await drag(page, box(page, "wait"), box(page, "fail"))
        await button(page, "On timeout").click()
        await is_marked(page, "wait")
        await type_into(field(page, "Timeout"), "2d")
        await is_sound(page)
        await confirm_deploy(page, "A new flow")
        first = entry(router)["revision"]
        assert deployed(router)["steps"] == {
            "reserve": {"kind": "task", "run": "reserve@1", "undo": "release@1", "next": "wait"},
            "wait": {"kind": "wait", "signals": {"approved": "pay"}, "timeout": 172800, "on_timeout": "fail"},
            "pay": {"kind": "task", "run": "pay@1"},
            "fail": {"kind": "task", "run": "fail@1"},
        }

        await start_run(page, "first")
        await approve(page)
        await back_to_flow(page)
        await start_run(page, "old")
        await has_status(page, "Waiting")

        await back_to_flow(page)
        await page.get_by_role("link", name="Edit", exact=True).click()
        await drag(page, item(page, "notify@1"), plus(page, "pay to the end"))
        await confirm_deploy(page, "Adds the task 'notify'")
        second = entry(router)["revision"]
        await start_run(page, "new")
        await approve(page)
        await back_to_flow(page)
        await page.locator(".runs").get_by_role("link", name=re.compile("^old")).click()
        await approve(page)
        assert [(await app.get("expense", key)).revision for key in ("first", "old", "new")] == [first, first, second]

        await back_to_flow(page)
        await page.get_by_role("link", name="Edit", exact=True).click()
        await box(page, "wait").click()
        await type_into(field(page, "Timeout"), "100ms")
        await confirm_deploy(page, "timeout")
        await start_run(page, "late")
        await has_status(page, "Failed")
        calls = {key: [name for name, of in app.calls if of == key] for _, key in app.calls}
        assert calls == {
            "first": ["reserve", "pay"],
            "old": ["reserve", "pay"],
            "new": ["reserve", "pay", "notify"],
            "late": ["reserve", "release"],
        }


async def test_a_word_count_is_drawn_and_counts(router, open_page):
    async with office(router):
        page = await open_page(f"{router.url}/#/flows", **DESKTOP)
        await button(page, "New flow").click()
        await type_into(dialog(page).get_by_label("Name"), "words")
        await dialog(page).get_by_label("Mode").select_option("stream")
        await button(page, "Start drawing").click()
        await type_into(field(page, "Starts on"), "line.read")
        await expect(item(page, "Wait")).to_have_count(0)
        await drag_to_canvas(page, "split@1")
        await drag_to_canvas(page, "count@1")
        await is_marked(page, "count")
        await type_into(field(page, "Key"), "word")
        await drag(page, box(page, "split"), box(page, "count"))
        await is_sound(page)
        await confirm_deploy(page)

        await until(lambda: router.counts("flows.office.words.split").get("nodes"))
        router.publish("line.read", '{"text": "to be or not to be"}')

        def counts():
            states = router.request("/v1/clients/flows.office.words.count/state")[1].get("states", [])
            return {state["key"]: state["head"] for state in states}

        await until(lambda: counts() == {"to": "2", "be": "2", "or": "1", "not": "1"})
        await expect(button(page, "Start a run")).to_have_count(0)


async def test_a_flow_is_drawn_and_deployed_with_the_keyboard_alone(router, open_page):
    async def reach(target, key="Tab"):
        await expect(target).to_be_visible()
        for _ in range(80):
            if await target.evaluate("element => element === document.activeElement"):
                return
            await page.keyboard.press(key)
        pytest.fail(f"{key} does not reach {target}")

    async def press(key, then_focused):
        await page.keyboard.press(key)
        await expect(then_focused).to_be_focused()

    async def add(key, wanted, then_focused):
        await press(key, dialog(page).get_by_label("Find a step"))
        await page.keyboard.type(wanted)
        await press("Enter", then_focused)

    async with office(router):
        page = await open_page(f"{router.url}/#/flows", **DESKTOP)
        await reach(button(page, "New flow"))
        await press("Enter", dialog(page).get_by_label("Name"))
        await page.keyboard.type("expense\n")
        await reach(plus(page, "the start to the end"))
        await add("Enter", "reserve", box(page, "reserve"))
        await add("a", "wait", field(page, "Signal 1"))
        await page.keyboard.type("approved")
        await press("Escape", box(page, "wait"))
        await add("a", "notify", box(page, "notify"))
        await add("a", "pay", box(page, "pay"))
        await press("ArrowUp", box(page, "notify"))
        await page.keyboard.press("Delete")
        await has_steps(page, "reserve", "wait", "pay")
        await page.keyboard.press("Control+z")
        await has_steps(page, "reserve", "wait", "notify", "pay")
        await page.keyboard.press("Control+Shift+z")
        await has_steps(page, "reserve", "wait", "pay")

        await reach(box(page, "wait"))
        await page.keyboard.press("c")
        await expect(page.get_by_text("Choose the step that wait leads to.")).to_be_visible()
        await press("ArrowUp", box(page, "reserve"))
        await page.keyboard.press("Enter")
        await reach(button(page, "On timeout"))
        await press("Enter", field(page, "Timeout"))
        await page.keyboard.type("1h")
        await reach(box(page, "reserve"), "Shift+Tab")
        await press("Enter", field(page, "Name"))
        await page.keyboard.type("hold")
        await is_sound(page)
        await reach(button(page, "Deploy"), "Shift+Tab")
        await page.keyboard.press("Enter")
        await reach(button(dialog(page), "Deploy"))
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("heading", name="Revisions")).to_be_visible()
        assert deployed(router)["steps"] == {
            "hold": {"kind": "task", "run": "reserve@1", "next": "wait"},
            "wait": {"kind": "wait", "signals": {"approved": "pay"}, "timeout": 3600, "on_timeout": "hold"},
            "pay": {"kind": "task", "run": "pay@1"},
        }


async def test_a_flow_is_drawn_and_deployed_by_tapping_on_a_phone(router, open_page):
    async def add(where, label):
        await where.tap()
        await dialog(page).locator(f'[data-item="{label}"]').tap()

    async with office(router):
        page = await open_page(editor_url(router), **PHONE)
        await add(plus(page, "the start to the end"), "reserve@1")
        await add(button(page, "Add next"), "pay@1")
        await add(button(page, "Add next"), "release@1")
        await has_steps(page, "reserve", "pay", "release")
        await button(page, "Delete").tap()
        await add(button(page.locator(".board header"), "Add a step"), "notify@1")
        await is_marked(page, "notify")
        await box(page, "pay").tap()
        await button(page, "Connect").tap()
        await box(page, "notify").tap()
        await expect(plus(page, "pay to notify")).to_be_visible()
        await field(page, "Taken").select_option("on_failure")
        await expect(button(page, "Edge from pay, on failure, to notify")).to_be_visible()
        await is_sound(page)
        assert await page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
        await button(page, "Deploy").tap()
        await button(dialog(page), "Deploy").tap()
        await expect(page.get_by_role("heading", name="Revisions")).to_be_visible()
        assert deployed(router)["steps"]["pay"] == {"kind": "task", "run": "pay@1", "on_failure": "notify"}


async def test_forks_transactions_maps_and_built_in_steps_are_made_changed_and_deleted(router, open_page):
    async with office(router) as app:
        page = await open_page(editor_url(router), **DESKTOP)
        await item(page, "Fork").click()
        await drag(page, item(page, "Transaction"), button(page, "Add a branch to fork"))
        await item(page, "reserve@1").click()
        await drag(page, item(page, "ledger"), box(page, "reserve"))
        await drag(page, item(page, "Map"), button(page, "Add a branch to fork"))
        await is_marked(page, "map")
        await drag(page, item(page, "pay@1"), field(page, "Function"))
        await field(page, "Over").fill("lines")
        await page.get_by_text("More settings").click()
        await field(page, "Items at once").fill("4")
        await field(page, "Properties").fill('{"rate": 10.0')
        await expect(page.locator(".inspector")).to_contain_text("This is not JSON")
        await field(page, "Properties").fill('{"rate": 10.0}')
        await drag(page, item(page, "notify@1"), button(page, "Add a branch to fork"))
        await button(page, "Delete").click()
        await drag(page, item(page, "publish@1"), plus(page, "join to the end"))
        await field(page, "type").fill("expense.paid")
        await field(page, "payload").fill('{"lines": {"$": "lines"}}')
        await button(page, "Add an outcome").click()
        await field(page, "Outcome 1").fill("again")
        await drag(page, button(page, "Edge from publish, again, to end"), box(page, "fork"))
        await expect(button(page, "Edge from publish, again, to fork")).to_be_visible()
        await button(page, "Delete").click()
        await is_sound(page)
        await confirm_deploy(page)
        assert deployed(router)["steps"] == {
            "fork": {"kind": "fork", "branches": ["transaction", "map"], "join": "join"},
            "transaction": {"kind": "transaction", "start": "reserve", "next": "join"},
            "reserve": {"kind": "task", "run": "reserve@1", "uses": ["ledger"]},
            "map": {"kind": "map", "run": "pay@1", "over": "lines", "window": 4, "props": {"rate": 10}, "next": "join"},
            "join": {"kind": "join", "next": "publish"},
            "publish": {
                "kind": "task",
                "run": "publish@1",
                "props": {"type": "expense.paid", "payload": {"lines": {"$": "lines"}}},
            },
        }
        key = await app.start("expense", {"lines": [1, 2]})
        assert (await app.result("expense", key, timeout=30)).status == "done"


async def test_the_drawing_stays_where_it_is_while_the_list_of_mistakes_comes_and_goes(router, open_page):
    steps = {f"s{number}": {"run": "pay@1", "next": f"s{number + 1}"} for number in range(12)}
    async with office(router):
        await deploy(router, {"name": "expense", "start": "s0", "steps": steps | {"s12": {"run": "pay@1"}}})
        page = await open_page(editor_url(router), **DESKTOP)
        await box(page, "s12").click()
        await is_sound(page)
        places = []
        for function, verdict in (("publish@1", "1 mistake"), ("pay@1", "No mistakes")):
            await page.locator(".canvas").evaluate("(canvas) => canvas.scrollTo(0, canvas.scrollHeight)")
            places.append(await box(page, "s0").bounding_box())
            await field(page, "Function").select_option(function)
            await expect(page.locator(".verdict")).to_have_text(verdict)
            places.append(await box(page, "s0").bounding_box())
        assert places == [places[0]] * 4


async def test_the_forms_have_a_field_for_every_member_of_the_schema(router, open_page):
    async def has_fields(readers):
        for member in readers.keys() - {"name", "steps"}:
            await expect(page.locator(f'.inspector [data-member="{member}"]')).to_have_count(1)

    async with office(router):
        await deploy(router, EXPENSE)
        page = await open_page(editor_url(router), **DESKTOP)
        await has_fields(schema._RUN_FLOW)
        await box(page, "reserve").click()
        for kind, (readers, _) in schema._KINDS.items():
            await field(page, "Kind").select_option(kind)
            await has_fields(readers)
        await field(page, "Kind").select_option("task")
        await button(page, "Close the form").click()
        await field(page, "Mode").select_option("stream")
        await has_fields(schema._FLOW)
        await box(page, "reserve").click()
        await has_fields(schema._COMPONENT)


async def test_the_demo_has_an_app_to_draw_in(spawn, open_page):
    page = await open_page(page_of(spawn([*TARDIS, "demo", "--port", "0"])) + "#/flows", **DESKTOP)
    await expect(page.get_by_role("link", name="petty_cash")).to_be_visible()
    await begin(page, "expense")
    await expect(item(page, "release@1")).to_contain_text("Gives back what reserve@1 set aside.")
    for label in ("reserve@1", "pay@1", "notify@1"):
        await item(page, label).click()
    await confirm_deploy(page)
    await start_run(page, "trip")
    await has_status(page, "Done")
