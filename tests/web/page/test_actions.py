"""What an operator does from the page."""

import asyncio

import pytest
from playwright.async_api import expect

from tardis_client import Client
from tests.harness import until
from tests.web.page.scenes import button, fail_next, rows

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_clicks_alone_lead_from_a_failing_client_id_to_the_ack_of_its_resent_dead_letter(start_router, open_page):
    router = start_router(delivery_retry_first="50ms")
    billing, rates = Client("billing", url=router.url), {}

    @billing.on("invoice.paid", max_attempts=2)
    async def book(event):
        return rates[event.json()["currency"]]

    async with billing:
        await billing.ready()
        page = await open_page(router.url)
        await asyncio.to_thread(router.publish, "invoice.paid", {"currency": "NOK"}, publisher="shop")

        await page.get_by_role("link", name="billing 1 dead letter").click()
        await expect(rows(page)).to_contain_text("KeyError: 'NOK'")
        await page.get_by_role("link", name="invoice.paid").click()
        await expect(page.locator("details[open] pre")).to_contain_text('return rates[event.json()["currency"]]')
        rates["NOK"] = 0.09
        await button(page, "Resend").click()

        story = ["Published by shop", "Attempt 1 failed", "Attempt 2 failed", "Resent", " acked on "]
        await expect(page.locator(".timeline li")).to_contain_text(story)
        await expect(page.get_by_role("heading", name="billing Acked")).to_be_visible()
    assert (router.counts("billing")["acked"], router.counts("billing")["dead"]) == (1, 0)


async def test_events_are_counted_and_confirmed_before_only_those_that_match_are_destroyed(router, open_page):
    router.pull("billing", "*")
    for event_type in ("invoice.paid", "invoice.paid", "invoice.void", "order.placed", "order.placed"):
        router.publish(event_type)
    fail_next(router, "billing", "*", error="no ledger", delay=3600)
    page = await open_page(f"{router.url}/#/clients/billing/pending")
    dialog, toast = page.get_by_role("dialog"), page.get_by_role("status")

    await button(rows(page).last, "Retry").click()
    await expect(rows(page).last).to_contain_text("Waiting")
    await page.get_by_label("Type").fill("invoice.*")
    await button(page, "Filter").click()
    await button(page, "Discard matching").click()
    await expect(dialog).to_contain_text("3 pending events of billing will be discarded")
    router.publish("order.placed")
    await expect(page.locator(".tabs")).to_contain_text("Pending 6")
    await button(dialog, "Cancel").click()

    await button(page, "Make matching dead").click()
    await button(dialog, "Make dead").click()
    await expect(page.get_by_text("No pending event matches")).to_be_visible()
    await page.get_by_role("link", name="Dead letters").click()
    await button(rows(page).filter(has_text="invoice.void"), "Discard").click()
    await expect(dialog).to_contain_text("(invoice.void, seq 3) of billing will be discarded")
    assert router.counts("billing")["dead"] == 3
    await button(dialog, "Discard").click()
    await expect(rows(page)).to_have_count(2)
    await button(page, "Resend all").click()
    await button(dialog, "Resend").click()

    await expect(toast).to_have_text("Resent 2 dead letters.")
    left = [event["type"] for event in router.call("/v1/clients/billing/pending")["events"]]
    assert left == ["invoice.paid"] * 2 + ["order.placed"] * 3


async def test_a_client_id_is_paused_replayed_to_unsubscribed_and_removed(router, open_page):
    billing = Client("billing", url=router.url)
    billing.on("invoice.*", "order.*")(lambda event: None)
    page = await open_page(f"{router.url}/#/clients/billing", provokes=["409", "404"])
    dialog = page.get_by_role("dialog")
    orders = rows(page).filter(has_text="order.*")

    async with billing:
        await billing.ready()
        await billing.publish_many([("invoice.paid", ""), ("order.placed", ""), ("order.placed", "")])
        await until(lambda: router.counts("billing")["acked"] == 3)
        await button(orders, "Pause").click()
        await button(dialog, "Pause").click()
        await expect(page.get_by_text("Delivery is paused for order.*")).to_be_visible()
        assert router.counts("billing")["paused"] == ["order.*"]
        await button(page.locator(".notice"), "Resume").click()
        await expect(page.get_by_text("Delivery is paused")).to_be_hidden()
        await button(orders, "Unsubscribe").click()
        await expect(dialog).to_contain_text("still declares")
        await button(dialog, "Cancel").click()

    await button(page, "Replay").click()
    await button(dialog, "Count events").click()
    await expect(dialog).to_contain_text("3 events will be delivered to billing")
    assert router.counts("billing")["pending"] == 0
    await button(dialog, "Replay").click()
    await expect(page.get_by_role("status")).to_have_text("Replayed 3 events.")

    await button(orders, "Unsubscribe").click()
    await expect(dialog).to_contain_text("2 unfinished events")
    await button(dialog, "Discard them and unsubscribe").click()
    await expect(orders).to_have_count(0)

    await button(page, "Remove").click()
    await expect(dialog).to_contain_text("discards 1 pending event and 0 dead letters")
    await button(dialog, "Remove").click()
    await expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert router.counts("billing") == {}


async def test_the_keyboard_alone_finds_a_dead_letter_and_discards_it(router, open_page):
    router.pull("billing", "*")
    router.publish("invoice.paid", publisher="shop")
    fail_next(router, "billing", "*", reject=True)
    page = await open_page(router.url)
    dialog, press = page.get_by_role("dialog"), page.keyboard.press

    async def choose(target):
        await expect(target).to_be_visible()
        for _ in range(40):
            if await target.evaluate("element => element.matches(':focus-visible')"):
                return await press("Enter")
            await press("Tab")
        raise AssertionError(f"Tab does not reach {target}")

    await expect(rows(page)).to_have_count(2)
    await page.keyboard.type("/bil")
    await expect(rows(page)).to_have_count(1)
    await choose(page.get_by_role("link", name="billing", exact=True))
    await choose(page.get_by_role("link", name="Dead letters 1"))
    await choose(button(rows(page), "Discard"))
    await expect(button(dialog, "Discard")).to_be_visible()
    await expect(button(dialog, "Cancel")).to_be_focused()
    await press("Escape")
    await expect(dialog).to_be_hidden()
    await expect(button(rows(page), "Discard")).to_be_focused()
    await press("Enter")
    await choose(button(dialog, "Discard"))
    await expect(page.get_by_text("No dead letters")).to_be_visible()


async def test_the_form_publishes_a_payload_exactly_and_explains_what_it_cannot_send(router, open_page):
    router.pull("billing", "invoice.*")
    payload = '{"2": 12345678901234567890.10, "1": ["a, \\"b\\": {"]}'
    page = await open_page(f"{router.url}/#/publish?type=invoice.paid")
    for label, text in {"Payload": payload, "Key": "customer-4", "Event id": "paid/17", "Headers": "oops"}.items():
        await page.get_by_label(label).fill(text)
    await button(page, "Publish").click()
    await expect(page.get_by_role("alert")).to_contain_text("name: value")
    await page.get_by_label("Headers").fill("link: http://shop\n")
    await button(page, "Publish").click()
    await page.get_by_role("link", name="See its trace").click()

    shown = '{\n  "2": 12345678901234567890.10,\n  "1": [\n    "a, \\"b\\": {"\n  ]\n}'
    assert await page.locator("pre").text_content() == shown
    [event] = router.pull("billing", "invoice.*", max=2)
    assert (event["id"], event["key"], event["payload"]) == ("paid/17", "customer-4", payload)
    assert event["headers"] == {"link": "http://shop"}


async def test_a_confirmed_action_spares_the_events_that_came_after_the_count(router, open_page):
    router.pull("billing", "*")
    router.publish("invoice.paid")
    page = await open_page(f"{router.url}/#/clients/billing/pending")
    await button(page, "Discard all").click()
    await expect(page.get_by_role("dialog")).to_contain_text("1 pending event of billing")
    router.publish("invoice.late")
    await button(page.get_by_role("dialog"), "Discard").click()
    await expect(page.get_by_role("status")).to_have_text("Discarded 1 pending event.")
    assert [event["type"] for event in router.pull("billing", "*")] == ["invoice.late"]
