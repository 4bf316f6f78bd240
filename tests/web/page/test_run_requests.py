"""Signal, cancel, retry and skip on a run's page: told beforehand, counted once, and shown to their outcome."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from tardis.web.access import token_hash
from tardis_client.flows import Flow
from tests.harness import until
from tests.web.page.flow_scenes import expense, lit, notice, opened, rejects, says, send, working
from tests.web.page.scenes import button

pytestmark = pytest.mark.asyncio(loop_scope="module")

RUN = "/#/flows/shop/expense/7"


def preview(router, flow="expense", **body):
    return router.call(f"/v1/apps/shop/flows/{flow}/preview", {"key": "7", **body})["message"]


async def waiting(router, open_page, app, **options):
    await app.start("expense", key="7", wait=True)
    page = await open_page(router.url + RUN, **options)
    await says(page, "manager", "waiting")
    return page


async def test_the_preview_follows_the_signal_and_a_double_click_sends_the_properties_once_as_typed(router, open_page):
    async with working(router, expense()) as app:
        page = await waiting(router, open_page, app, provokes=["400"])
        go, dialog = await opened(page, "Signal", "Send signal"), page.get_by_role("dialog")
        assert preview(router, kind="signal", name="decline") != preview(router, kind="signal", name="approve")
        for name in ("decline", "approve"):
            await dialog.get_by_role("combobox").select_option(name)
            await expect(dialog).to_contain_text(preview(router, kind="signal", name=name))
        for wrong in ('{"amount": 1e999}', '{"a":' * 70 + "1" + "}" * 70):
            await page.get_by_role("textbox", name="Properties").fill(wrong)
            await go.click()
            body = {"kind": "signal", "key": "7", "name": "approve", "props": wrong}
            _, answer = router.request("/v1/apps/shop/flows/expense/preview", body)
            await expect(dialog.get_by_role("alert")).to_contain_text(answer["error"]["message"], ignore_case=True)
        await page.get_by_role("textbox", name="Properties").fill('{"amount": 10.0, "id": 9223372036854775809}')
        await go.dblclick()
        await says(page, "finance", "waiting")
        await expect(page.locator(".requests li").last).to_contain_text("Signal approve Carried out")
        await expect(page.locator("pre")).to_contain_text('"amount": 10.0')
        assert repr((await app.get("expense", "7")).props) == "{'amount': 10.0, 'id': 9223372036854775809}"
        assert len(router.call("/v1/events?type=flows.shop.run.signal")["events"]) == 1


@pytest.mark.parametrize("was_stored", [True, False])
async def test_a_signal_whose_answer_is_lost_passes_one_stage(router, open_page, was_stored):
    async def lose(route):
        if was_stored:
            await route.fetch()
        await route.abort()

    async with working(router, expense()) as app:
        page = await waiting(router, open_page, app, provokes=["ERR_FAILED"])
        await page.route("**/v1/events", lose, times=1)
        await (await opened(page, "Signal", "Send signal")).click()
        dialog = page.get_by_role("dialog")
        if was_stored:
            await expect(dialog).to_contain_text("did reach the router")
            await expect(dialog.get_by_role("button")).to_have_text(["Close"])
        else:
            await expect(dialog).to_contain_text("may be stored already")
            await button(dialog, "Send again").click()
        await says(page, "finance", "waiting")
        assert len(router.call("/v1/events?type=flows.shop.run.signal")["events"]) == 1


async def test_a_second_dialog_says_that_the_run_has_moved_and_sends_nothing_until_that_is_read(router, open_page):
    async with working(router, expense()) as app:
        first, second = await waiting(router, open_page, app), await open_page(router.url + RUN)
        late, dialog = await opened(second, "Signal", "Send signal"), second.get_by_role("dialog")
        await send(first, "Signal", "Send signal")
        await says(first, "finance", "waiting")
        await expect(dialog).to_contain_text("The run has moved on")
        await expect(dialog).to_contain_text(preview(router, kind="signal", name="approve"))
        await late.click(force=True)
        await button(dialog, "I have read it").click()
        assert len(router.call("/v1/events?type=flows.shop.run.signal")["events"]) == 1
        await late.click()
        await says(first, "pay", "passed")


async def test_a_second_dialog_is_also_held_back_when_the_same_early_signal_has_been_kept(router, open_page):
    go = asyncio.Event()

    async def charge(ctx):
        await go.wait()

    async with working(router, expense(), charge=charge) as app:
        await app.start("expense", key="7", wait=True)
        page = await open_page(router.url + RUN)
        late = await opened(page, "Signal", "Send signal")
        assert await app.signal("expense", "7", "approve") == "kept"
        await expect(page.get_by_role("dialog")).to_contain_text("taken another request")
        await expect(late).to_be_disabled()


async def test_of_two_queued_signals_for_one_wait_the_second_shows_as_too_late(router, open_page):
    async with working(router, expense()) as app:
        page = await waiting(router, open_page, app)
    await send(page, "Signal", "Send signal")
    await expect(notice(page, "Signal approve is queued")).to_have_count(1)
    again = await opened(page, "Signal", "Send signal")
    await expect(page.get_by_role("dialog")).to_contain_text("1 queued request ahead of this one")
    await expect(page.get_by_role("dialog").get_by_role("button")).to_have_text(["Close", "Send signal"])
    await again.click()
    await expect(notice(page, "is queued")).to_have_count(2)
    await page.reload()
    await expect(notice(page, "is queued")).to_have_count(2)
    async with working(router, expense()):
        await expect(notice(page, "Signal approve came too late")).to_be_visible()
        await expect(page.locator(".requests .badge")).to_contain_text(["Carried out", "Too late"])
        await says(page, "finance", "waiting")


async def test_only_a_token_that_may_discard_can_withdraw_a_queued_request(start_router, open_page):
    admin = "the-token-of-an-admin"
    viewer = f'[[auth.tokens]]\nname = "viewer"\nhash = "{token_hash("the-token-of-a-viewer")}"\nview = true\n'
    router = await asyncio.to_thread(start_router, token=admin, auth_admin_token=admin, toml=viewer)

    async def signed_in(token):
        page = await open_page(router.url + RUN, provokes=["401"])
        await page.get_by_label("Token").fill(token)
        await page.keyboard.press("Enter")
        await says(page, "manager", "waiting")
        return page

    async with working(router, expense()) as app:
        await app.start("expense", key="7", wait=True)
        page, viewer = await signed_in(admin), await signed_in("the-token-of-a-viewer")
    await send(page, "Cancel run", "Cancel the run")
    await expect(notice(viewer, "Cancel is queued")).to_be_visible()
    await expect(viewer.get_by_role("button", name=re.compile("Withdraw|Signal|Cancel"))).to_have_count(0)
    await button(page, "Withdraw").click()
    await button(page, "Withdraw it").click()
    await expect(notice(viewer, "is queued")).to_have_count(0)
    async with working(router, expense()):
        await send(page, "Signal", "Send signal")
        await says(page, "finance", "waiting")


async def test_a_withdrawal_that_a_worker_has_overtaken_says_so(router, open_page):
    async with working(router, expense()) as app:
        page = await waiting(router, open_page, app)
    await send(page, "Signal", "Send signal")
    await button(page, "Withdraw").click()
    await expect(button(page, "Withdraw it")).to_be_visible()
    async with working(router, expense()):
        await says(page, "finance", "waiting")
        await button(page, "Withdraw it").click()
        await expect(page.get_by_role("dialog")).to_contain_text("It was not withdrawn")


async def test_a_dialog_on_a_run_that_ends_meanwhile_sends_nothing(router, open_page):
    async with working(router, expense()) as app:
        page = await waiting(router, open_page, app)
        cancel = await opened(page, "Cancel run", "Cancel the run")
        await expect(page.get_by_role("dialog")).to_contain_text(preview(router, kind="cancel"))
        await app.signal("expense", "7", "decline")
        await expect(page.get_by_role("dialog")).to_contain_text("The run would refuse this now")
        await expect(cancel).to_be_disabled()


async def test_an_undo_that_fails_and_is_skipped_shows_as_that_in_graph_history_and_list(router, open_page):
    async with working(router, expense(), refund=rejects) as app:
        page = await waiting(router, open_page, app)
        await send(page, "Cancel run", "Cancel the run")
        await says(page, "charge", "undo failed")
        await expect(notice(page, "The undo of charge failed")).to_be_visible()
        await send(page, "Retry", "Retry")
        await expect(page.locator(".history li").filter(has_text="its undo failed")).to_have_count(2)
        skip = await opened(page, "Skip", "Skip")
        await expect(page.get_by_role("dialog")).to_contain_text(preview(router, kind="skip"))
        await skip.click()
        await says(page, "charge", "not undone")
        await says(page, "manager", "called off")
        await expect(page.locator(".heading .badge")).to_have_text(["Cancelled", "Not undone: charge"])
        await expect(page.locator(".history")).not_to_contain_text("charge failed")
        assert await lit(page) == {"(start) charge", "charge manager"}
        await page.get_by_role("link", name="expense", exact=True).click()
        await expect(page.locator(".runs li")).to_contain_text("Not undone: charge")


@pytest.mark.parametrize("way", ["Skip", "Cancel run"])
async def test_a_step_that_never_came_back_is_skipped_or_left_in_doubt(router, open_page, way):
    flow = (
        Flow("order", start="charge")
        .step("charge", run="charge@1", next="ship")
        .step("ship", run="ship@1", next="mail")
    )
    flow.step("mail", run="pass@1")
    async with working(router, flow, ship=rejects):
        pass
    async with working(router) as app:
        await app.start("order", key="7", wait=True)
        await until(lambda: router.counts("flows.shop.steps")["pending"])

        def lose_the_job():
            """What a worker that dies at each try does."""
            for event in router.pull("flows.shop.steps", "flows.shop.job.ship@1"):
                router.call("/v1/clients/flows.shop.steps/nack", {"leases": [event["lease"]], "delay": 0})
                return event["attempt"] >= 10
            return False

        await until(lose_the_job)
    async with working(router, flow, ship=rejects):
        page = await open_page(f"{router.url}/#/flows/shop/order/7")
        await says(page, "ship", "parked")
        if way == "Skip":
            await send(page, "Skip", "Skip")
            await says(page, "mail", "passed")
            await says(page, "charge", "passed")
            await says(page, "ship", "skipped, and in doubt")
            assert await lit(page) == {"(start) charge", "charge ship", "ship mail", "mail (after mail)"}
        else:
            await send(page, "Cancel run", "Cancel the run")
            await says(page, "charge", "undone")
            await says(page, "ship", "in doubt")
            await expect(notice(page, "In doubt: ship")).to_contain_text("may have happened")
            await page.get_by_role("link", name="order", exact=True).click()
            await expect(page.locator(".runs li")).to_contain_text("In doubt: ship")
