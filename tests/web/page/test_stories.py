"""From a text to an event's story, and the map, in Chromium."""

import pytest
from playwright.async_api import expect

from tests.cli.test_demo import page_of
from tests.harness import TARDIS
from tests.web.page.scenes import button, fail_next, rows

pytestmark = pytest.mark.asyncio(loop_scope="module")


def stop(page, text):
    return page.locator(".story .stop").filter(has_text=text)


async def test_in_the_demo_an_order_number_leads_to_the_handlers_traceback_in_three_clicks(spawn, open_page):
    page = await open_page(page_of(spawn([*TARDIS, "demo", "--port", "0"])) + "#/map")
    await page.get_by_role("searchbox", name="Find any").click()
    await page.keyboard.type("4711 ")
    while not await page.locator("a.event", has_text="order.placed").count():  # The shop may not have got so far.
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("heading", name="Events")).to_be_visible()
        await page.wait_for_timeout(200)
    await expect(rows(page).first.locator("mark")).to_have_text("4711")
    await page.locator("a.event", has_text="order.placed").click()
    await stop(page, "It is a dead letter").locator("summary").click()
    await expect(stop(page, "is not an e-mail address").locator("pre")).to_contain_text("in send_mail")
    await expect(page.locator(".story li.depth-1", has_text="invoice.paid")).to_contain_text("by billing")
    await expect(stop(page, "No node of this client id is running").first).to_be_visible()


async def test_each_stop_offers_what_mends_it_and_the_story_follows(router, open_page):
    for client_id in ("mail", "store"):
        router.pull(client_id, f"{client_id}.*")
    router.call("/v1/clients/mail/pause", {"types": ["mail.*"]})
    router.publish("store.pick", id="earlier", key="k")
    fail_next(router, "store", "store.*", error="no shelf", delay=600)
    router.publish("order.placed", id="order")
    router.publish("mail.send", cause="order")
    router.publish("store.pick", id="later", key="k", cause="order")
    page = await open_page(f"{router.url}/#/events/order")
    await expect(stop(page, "No client id subscribed to this type")).to_be_visible()
    await button(stop(page, "paused delivery of 'mail.*'"), "Resume").click()
    await expect(stop(page, "paused")).to_have_count(0)
    router.ack("mail", router.pull("mail", "mail.*"))
    await expect(page.locator(".story li", has_text="mail.send")).to_contain_text("Acked")
    await button(stop(page, "blocked by the earlier event 'earlier'"), "Make dead").click()
    await expect(page.get_by_role("dialog")).to_contain_text("earlier")
    await page.get_by_role("dialog").get_by_role("button", name="dead").click()
    await expect(stop(page, "blocked")).to_have_count(0)
    assert [event["id"] for event in router.pull("store", "store.*")] == ["later"]
    await page.goto(f"{router.url}/#/events/earlier")
    await expect(page.locator(".timeline")).to_contain_text("Made a dead letter")


async def test_results_are_paged_both_ways_and_are_there_after_going_back(router, open_page):
    router.call("/v1/events", [{"type": "t", "id": f"e{n}", "payload": {"to": "Müller"}} for n in range(120)])
    page = await open_page(f"{router.url}/#/events?text=müller")
    for way, first in (("Older", "e69"), ("Older", "e19"), ("Newer", "e69")):
        await page.get_by_role("link", name=way, exact=True).click()
        await expect(rows(page).first).to_contain_text(first)
    await rows(page).first.locator("a.event").click()
    await expect(page.get_by_role("heading", name="Payload")).to_be_visible()
    await page.go_back()
    await expect(rows(page).first).to_contain_text("e69")
    await expect(page.get_by_role("searchbox", name="Find any")).to_have_value("müller")


async def test_the_map_counts_all_of_forty_services_and_drops_the_lines_that_are_gone(router, open_page):
    for number in range(40):
        router.pull(f"service{number}", f"type{number}")
    router.call(
        "/v1/events", [{"type": f"type{n}", "payload": "", "publisher": "hub"} for n in range(40) for _ in range(n + 1)]
    )
    router.publish("type39", id="asked")
    router.publish("answer", cause="asked", publisher="service39")
    router.pull("late", "reminder")
    router.publish("reminder", delay=600)
    page = await open_page(f"{router.url}/#/map", provokes=["net::ERR", "503"])
    subscribers = page.get_by_role("list", name="subscribers").get_by_role("link")
    await expect(page.locator(".publishers .box", has_text="hub")).to_contain_text("820")
    await expect(subscribers.locator(".name")).to_have_text([f"service{number}" for number in range(26, 40)])
    await expect(page.locator(".causes .trees")).to_contain_text("type39answerby service39")
    await page.get_by_role("link", name="Draw more").click()
    await expect(subscribers).to_have_count(41)
    router.stop()
    router.start()  # It has forgotten the nodes that pulled.
    router.call("/v1/clients/service39/unsubscribe", {"types": ["type39"], "discard": True})
    await expect(subscribers).to_have_count(40)
    await expect(page.locator(".types .box", has_text="type39")).to_contain_text("not taken")
