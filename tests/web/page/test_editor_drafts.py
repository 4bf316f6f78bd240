"""The editor's drafts: undo, reloads, files, broken flows, and two people at once."""

import json

import pytest
from playwright.async_api import expect

from tardis_client.flows import Flow
from tests.web.page.drawing import (
    DESKTOP,
    EXPENSE,
    box,
    confirm_deploy,
    deploy,
    deployed,
    dialog,
    download,
    editor_url,
    entry,
    field,
    has_steps,
    is_marked,
    is_sound,
    item,
    office,
    type_into,
    upload,
)
from tests.web.page.scenes import button

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_draft_and_its_undo_outlive_a_reload_and_are_shared_by_tabs(router, open_page):
    async with office(router):
        await deploy(router, EXPENSE)
        page = await open_page(editor_url(router), **DESKTOP)
        await box(page, "pay").click()
        await item(page, "notify@1").click()
        await type_into(field(page, "Name"), "ending")
        await has_steps(page, "reserve", "pay", "ending")
        await page.reload()
        await has_steps(page, "reserve", "pay", "ending")
        tab = await page.context.new_page()
        await tab.goto(f"{router.url}/#/flows")
        await tab.get_by_role("link", name="Draft of expense").click()
        await has_steps(tab, "reserve", "pay", "ending")
        await button(tab, "Undo").click()
        await has_steps(page, "reserve", "pay", "notify")
        await button(page, "Undo").click()
        await has_steps(page, "reserve", "pay")
        await expect(page.get_by_text("No changes")).to_be_visible()
        await button(page, "Redo").click()
        await has_steps(page, "reserve", "pay", "notify")
        await button(page, "Discard the draft").click()
        await button(page, "Discard").click()
        await page.get_by_role("link", name="Edit", exact=True).click()
        await has_steps(page, "reserve", "pay")
        await has_steps(tab, "reserve", "pay")


async def test_a_renamed_step_keeps_its_edges_whatever_its_name(router, open_page):
    async with office(router) as app:
        await deploy(router, EXPENSE)
        page = await open_page(editor_url(router), **DESKTOP)
        await box(page, "pay").click()
        await field(page, "Name").fill("reserve")
        await expect(page.get_by_role("alert")).to_contain_text("Another step has that name.")
        await field(page, "Name").fill("<img src=x>")
        await is_marked(page, "<img src=x>")
        await field(page, "Name").fill("__proto__")
        await box(page, "reserve").click()
        await type_into(field(page, "Name"), "constructor")
        await button(page, "Add an outcome").click()
        await field(page, "Outcome 1").fill("__proto__")
        await has_steps(page, "constructor", "__proto__")
        await confirm_deploy(page)
        assert deployed(router)["steps"] == {
            "constructor": {"kind": "task", "run": "reserve@1", "next": "__proto__", "outcomes": {"__proto__": "end"}},
            "__proto__": {"kind": "task", "run": "pay@1"},
        }
        await expect(page.locator('[data-step="__proto__"]')).to_be_visible()
        assert (await app.result("expense", await app.start("expense"), timeout=30)).status == "done"


async def test_a_download_and_an_upload_give_the_same_revision(router, open_page):
    props = {"rate": 10.0, "id": 2**63 - 1, "tiny": 1e-07, "zero": -0.0, "text": 'é "\n', "__proto__": {"7": []}}
    async with office(router):
        revision = (await deploy(router, EXPENSE | {"props": props}))["revision"]
        page = await open_page(editor_url(router), **DESKTOP)
        await field(page, "Properties").press_sequentially(" ")
        await field(page, "Description").fill("for now")
        await field(page, "Description").fill("")
        name, text = await download(page)
        assert name == "expense.toml"
        (router.folder / name).write_text(text)
        assert Flow.load(router.folder / name).revision == revision

        await deploy(router, EXPENSE)
        other = await open_page(f"{router.url}/#/flows", **DESKTOP)
        await upload(other, name, text)
        await confirm_deploy(other, "props")
        assert entry(router)["revision"] == revision


BROKEN = [
    {"start": "gone", "steps": {"a": {"run": "pay@1", "next": "b"}, "b": {"run": "pay@1", "next": "a"}}},
    {"start": 7, "on": [], "steps": {"a": 5, "b": None, "end": {}, "": {"kind": "constructor"}, "c": {"kind": []}}},
    {"start": "a", "steps": {"a": {"next": ["a", {}], "outcomes": "b", "props": 3, "run": "http@1", "uses": 4}}},
    {"start": "a", "steps": {"a": {"kind": "fork", "branches": ["a", "a", "end"], "join": "a"}}},
    {"start": "a", "steps": {"a": {"kind": "transaction", "start": "a"}, "b": {"kind": "wait", "signals": {"x": {}}}}},
    {"mode": "stream", "start": "a", "steps": {"a": {"outcomes": {"x": [], "y": ["a", "toString"]}, "next": "a"}}},
]


async def test_a_broken_file_is_drawn_and_can_be_mended(router, open_page):
    async with office(router):
        page = await open_page(editor_url(router), **DESKTOP)
        await upload(page, "expense.toml", "name = ")
        await expect(page.locator(".toast")).to_contain_text("expense.toml is not a flow")
        for number, document in enumerate([{"steps": []}, *BROKEN]):
            await upload(page, "broken.json", json.dumps(document | {"name": f"broken{number}"}))
            await expect(page.get_by_role("heading", level=1)).to_have_text(f"Edit broken{number}")
            await expect(page.locator(".canvas [data-step]")).to_have_count(len(document["steps"]))
            for step in document["steps"]:
                await expect(page.get_by_role("list", name="Mistakes")).to_be_visible()
                await box(page, step).click()
                await expect(field(page, "Name")).to_have_value(step)
            for left in reversed(range(len(document["steps"]))):
                await page.locator(".canvas [data-step]").first.press("Delete")
                await expect(page.locator(".canvas [data-step]")).to_have_count(left)

        await upload(page, "typo.toml", 'name = "typo"\nstart = "pay"\n[steps.pay]\nrun = "pay@1"\nnxet = "end"')
        await is_marked(page, "pay")
        await button(page, "Deploy").click()
        await expect(dialog(page)).to_contain_text("did you mean 'next'?")
        await expect(button(dialog(page), "Deploy")).to_have_count(0)
        await button(dialog(page), "Close").click()
        await box(page, "pay").click()
        await button(page, "Remove nxet").click()
        await is_sound(page)


async def test_going_back_after_a_first_deploy_shows_the_flow_and_leaves_no_draft(router, open_page):
    async with office(router):
        page = await open_page(editor_url(router), **DESKTOP)
        await item(page, "pay@1").click()
        await confirm_deploy(page)
        await page.go_back()
        await has_steps(page, "pay")
        await expect(page.get_by_text("No changes")).to_be_visible()
        assert await page.evaluate("localStorage.length") == 0


async def test_two_people_who_edit_at_once_lose_neither_edit(router, open_page):
    async with office(router):
        await deploy(router, EXPENSE)
        ada, bob = [await open_page(editor_url(router), provokes=["409"], **DESKTOP) for _ in range(2)]
        await field(ada, "Description").fill("Ada's")
        await box(ada, "pay").click()
        await item(ada, "notify@1").click()
        await field(bob, "Description").fill("Bob's")
        await box(bob, "reserve").click()
        await field(bob, "Undo").select_option("release@1")

        await button(bob, "Deploy").click()
        await expect(dialog(bob)).to_contain_text("Changes to expense")
        await confirm_deploy(ada)
        await button(dialog(bob), "Deploy").click()
        await expect(dialog(bob)).to_contain_text("Step notify: added")
        await expect(dialog(bob)).to_contain_text("""description: yours is "Bob's", theirs is "Ada's\"""")
        assert deployed(router)["description"] == "Ada's"
        await button(bob, "Update my draft").click()
        await has_steps(bob, "reserve", "pay", "notify")

        await button(bob, "Undo").click()
        await has_steps(bob, "reserve", "pay")
        await button(bob, "Compare").click()
        await dialog(bob).get_by_role("combobox").select_option(label="Merge, and keep theirs where they clash")
        await button(bob, "Update my draft").click()
        await confirm_deploy(bob, "undo")
        merged = deployed(router)
        assert (merged["description"], merged["steps"]["reserve"]["undo"]) == ("Ada's", "release@1")
        assert merged["steps"]["pay"]["next"] == "notify"


async def test_typing_lays_the_steps_out_again_only_if_it_changes_what_is_drawn(router, open_page):
    async with office(router):
        await deploy(router, EXPENSE)
        page = await open_page(editor_url(router), **DESKTOP)
        await is_sound(page)
        await page.evaluate("""() => {
            const { prototype } = CanvasRenderingContext2D, { measureText } = prototype;
            window.measured = 0;
            prototype.measureText = function (text) { window.measured++; return measureText.call(this, text); };
        }""")
        await field(page, "Description").fill("Pays an expense.")
        await expect(page.locator(".heading .badge")).to_have_text("Draft")
        assert await page.evaluate("measured") == 0
        await field(page, "Starts on").fill("expense.filed")
        await expect(page.locator(".canvas .start")).to_have_text("expense.filed")
        assert await page.evaluate("measured") > 0


async def test_typing_on_in_a_field_keeps_what_another_tab_changed_meanwhile(router, open_page):
    async with office(router):
        await deploy(router, EXPENSE)
        page = await open_page(editor_url(router), **DESKTOP)
        await type_into(field(page, "Description"), "one")
        other = await page.context.new_page()
        await other.goto(page.url)
        await box(other, "pay").click()
        await item(other, "notify@1").click()
        await has_steps(page, "reserve", "pay", "notify")
        await page.keyboard.type(" two")
        await confirm_deploy(page, "one two", "notify")
