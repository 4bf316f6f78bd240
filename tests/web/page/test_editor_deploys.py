"""What a flow's page offers: revisions, stopping, flows from code, rights, and all of it behind a proxy."""

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import expect

from tardis.web.access import token_hash
from tardis_client.flows import App, Flow
from tests.harness import until
from tests.web.page.drawing import (
    DESKTOP,
    EXPENSE,
    begin,
    box,
    confirm,
    confirm_deploy,
    deploy,
    deployed,
    dialog,
    download,
    editor_url,
    entry,
    field,
    has_steps,
    is_sound,
    item,
    office,
)
from tests.web.page.scenes import button

pytestmark = pytest.mark.asyncio(loop_scope="module")

RIGHTS = {"ada": "admin = true", "bob": "admin = true", "viewer": "view = true"}
TOKENS = "".join(f'[[auth.tokens]]\nname = "{n}"\nhash = "{token_hash(n)}"\n{r}\n' for n, r in RIGHTS.items())


async def signed_in(open_page, router, token):
    page = await open_page(f"{router.url}/#/flows/office/expense", provokes=["401"], **DESKTOP)
    await page.get_by_label("Token").fill(token)
    await page.keyboard.press("Enter")
    return page


async def test_a_deploy_whose_answer_comes_after_the_editor_has_seen_it_leads_to_the_flows_page(router, open_page):
    async def answer_late(route):
        answer = await route.fetch()
        await page.wait_for_function(
            "() => Object.values(localStorage).some((draft) => JSON.parse(draft).now.revision)"
        )
        await route.fulfill(response=answer)

    async with office(router):
        page = await open_page(editor_url(router), **DESKTOP)
        await page.route("**/deploy", answer_late)
        await item(page, "Wait").click()
        await field(page, "Timeout").fill("1h")  # The stored revision has this in seconds.
        await confirm_deploy(page)
        assert await page.evaluate("localStorage.length") == 0


async def test_an_admin_goes_back_a_revision_stops_resumes_and_hands_over(start_router, open_page):
    router = start_router(toml=TOKENS, token="ada")
    async with office(router):
        first = (await deploy(router, EXPENSE))["revision"]
        await deploy(router, EXPENSE | {"description": "second"}, token="bob")
        page = await signed_in(open_page, router, "ada")
        await expect(page.locator(".revisions li")).to_contain_text(["by bobCurrent", "by adaMake current"])
        await confirm(page, "Make current")
        assert entry(router)["revision"] == first

        await expect(page.get_by_text("Last changed by ada")).to_be_visible()
        await confirm(page, "Stop")
        await expect(page.get_by_text("It takes no new work")).to_be_visible()
        await expect(button(page, "Start a run")).to_have_count(0)
        await confirm(page, "Resume")
        await expect(button(page, "Start a run")).to_be_visible()
        await confirm(page, "Hand over to code", "Hand over")
        await expect(page.get_by_text("Being handed over")).to_be_visible()

        await page.get_by_role("link", name="Edit", exact=True).click()
        await field(page, "Description").fill("mine")
        await deploy(router, EXPENSE | {"keep": "1d"}, token="bob")
        await expect(page.locator(".notice")).to_contain_text("This flow was changed by bob")


async def test_the_page_of_an_earlier_revision_downloads_that_one(router, open_page):
    async with office(router):
        first = (await deploy(router, EXPENSE | {"description": "first"}))["revision"]
        await deploy(router, EXPENSE | {"description": "second"})
        page = await open_page(f"{router.url}/#/flows/office/expense", **DESKTOP)
        assert '"second"' in (await download(page))[1]
        await page.get_by_role("link", name=first).click()
        await expect(page.get_by_text("Not current")).to_be_visible()
        assert '"first"' in (await download(page))[1]


async def test_the_list_of_flows_says_which_are_stopped(router, open_page):
    async with office(router):
        await deploy(router, EXPENSE)
        page = await open_page(f"{router.url}/#/flows/office/expense", **DESKTOP)
        await confirm(page, "Stop")
        await page.locator(".crumbs").get_by_role("link", name="Flows").click()
        await expect(page.locator("table.flows .badge")).to_have_text("Stopped")


async def test_a_retired_flow_is_deployed_unchanged_as_a_drawn_one(router, open_page):
    async with office(router, Flow.parse(EXPENSE)):
        pass
    async with office(router, Flow.parse(EXPENSE | {"name": "other"})):
        page = await open_page(f"{router.url}/#/flows/office/expense", **DESKTOP)
        await expect(page.get_by_text("Retired")).to_be_visible()
        await page.get_by_role("link", name="Open in the editor").click()
        await confirm_deploy(page)
        assert entry(router)["drawn"] and not entry(router)["retired"]


async def test_a_viewer_is_offered_nothing_that_changes_the_router(start_router, open_page):
    router = start_router(toml=TOKENS, token="ada")
    async with office(router):
        await deploy(router, EXPENSE)
        await deploy(router, EXPENSE | {"description": "second"})
        page = await signed_in(open_page, router, "viewer")
        await expect(page.locator(".revisions li")).to_have_count(2)
        await expect(page.locator(":is(.manage, .revisions) .button")).to_have_text(["Open in the editor", "Download"])
        await page.get_by_role("link", name="Open in the editor").click()
        await is_sound(page)
        await expect(button(page, "Deploy")).to_have_count(0)
        await page.locator(".crumbs").get_by_role("link", name="Flows").click()
        await expect(page.get_by_role("link", name="expense")).to_be_visible()
        await expect(button(page, "New flow")).to_have_count(0)


async def test_a_flow_from_code_is_downloaded_with_changes_or_copied(router, open_page):
    coded = Flow.parse(EXPENSE)
    async with office(router, coded):
        page = await open_page(f"{router.url}/#/flows/office/expense", **DESKTOP)
        await expect(page.locator(".manage .button")).to_have_text(["Start a run", "Open in the editor", "Download"])
        await page.get_by_role("link", name="Open in the editor").click()
        await box(page, "pay").click()
        await item(page, "notify@1").click()
        await has_steps(page, "reserve", "pay", "notify")
        await is_sound(page)
        await expect(button(page, "Deploy")).to_have_count(0)
        name, text = await download(page)
        assert name == "expense.toml" and "notify@1" in text

        await button(page, "Copy under a new name").click()
        for wrong, why in [("expense", "has a flow named expense already"), ("a b", "is not a name")]:
            await dialog(page).get_by_label("New name").fill(wrong)
            await button(page, "Copy").click()
            await expect(dialog(page)).to_contain_text(why)
        await dialog(page).get_by_label("New name").fill("constructor")
        await button(page, "Copy").click()
        await confirm_deploy(page)
        assert deployed(router, "constructor")["steps"].keys() == {"reserve", "pay", "notify"}
        assert entry(router)["revision"] == coded.revision


async def test_a_start_says_why_it_is_refused_and_keeps_long_numbers(router, open_page):
    async with office(router) as app:
        await deploy(router, EXPENSE | {"key": "id"})
        await app.start("expense", {"id": 1}, wait=True)
        page = await open_page(f"{router.url}/#/flows/office/expense", provokes=["400", "404"], **DESKTOP)
        await button(page, "Start a run").click()
        for props, why in [("[1]", "must be a JSON object"), ("{}", "'id'"), ('{"id": 1}', "already")]:
            await dialog(page).get_by_label("Properties").fill(props)
            await button(page, "Start").click()
            await expect(dialog(page).get_by_role("alert")).to_contain_text(why)
        await dialog(page).get_by_label("Properties").fill('{"id": 9223372036854775809, "rate": 10.0}')
        await button(page, "Start").click()
        await expect(page.get_by_role("heading", level=1)).to_have_text("9223372036854775809")
        run = await app.result("expense", 2**63 + 1, timeout=30)
        assert repr(run.props["rate"]) == "10.0"


async def test_a_component_that_was_removed_is_shown_until_it_has_drained(router, open_page):
    steps = {"split": {"run": "split@1", "next": ["count"]}, "count": {"run": "count@1", "key": "word"}}
    words = {"name": "words", "mode": "stream", "on": "line.read", "start": "split", "steps": steps}
    async with office(router):
        await deploy(router, words)
        await until(lambda: router.counts("flows.office.words.count").get("nodes"))
        router.call("/v1/clients/flows.office.words.count/pause", {})
        router.publish("line.read", '{"text": "to be"}')
        await until(lambda: router.counts("flows.office.words.count")["pending"] == 2)
        page = await open_page(f"{router.url}/#/flows/office/~edit/words", **DESKTOP)
        await box(page, "count").click()
        await button(page, "Delete").click()
        await confirm_deploy(page, "count")
        await expect(page.get_by_text("count is not in this revision, and still has 2 pending events")).to_be_visible()
        router.call("/v1/clients/flows.office.words.count/resume", {})
        await expect(page.get_by_text("is not in this revision")).to_be_hidden()


async def test_a_worker_that_cannot_take_a_revision_is_named_with_its_reason(router, open_page):
    async with office(router), App("office", url=router.url, grace=0) as bare:
        await bare.ready()
        steps = {"split": {"run": "split@1"}}
        await deploy(router, {"name": "words", "mode": "stream", "on": "line.read", "start": "split", "steps": steps})
        page = await open_page(f"{router.url}/#/flows/office/words", **DESKTOP)
        await expect(page.get_by_role("alert")).to_contain_text("this worker has no function 'split@1'")


async def test_the_editor_works_behind_a_path_prefix(router, open_page):
    async def forward(request):
        url = router.url + request.raw_path.removeprefix("/ops/tardis")
        async with session.request(request.method, url, data=await request.read() or None) as answer:
            response = web.StreamResponse(status=answer.status, headers=answer.headers)
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
            return response

    proxy = web.Application()
    proxy.router.add_route("*", "/ops/tardis/{rest:.*}", forward)
    runner = web.AppRunner(proxy, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with aiohttp.ClientSession() as session, office(router):
        page = await open_page(f"http://127.0.0.1:{runner.addresses[0][1]}/ops/tardis/#/flows", **DESKTOP)
        await begin(page, "expense")
        await item(page, "pay@1").click()
        await is_sound(page)
        await confirm_deploy(page)
        assert (await download(page))[0] == "expense.toml"
        await button(page, "Start a run").click()
        await button(page, "Start").click()
        await expect(page.locator(".heading .badge").first).to_have_text("Done")
        await page.close()
        await runner.cleanup()
