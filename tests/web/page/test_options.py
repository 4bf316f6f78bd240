"""Limits, timers and schedules on the page."""

import pytest
from playwright.async_api import expect

from tests.web.page.scenes import button, rows

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_subscriptions_limits_lead_to_what_waits_for_them(router, open_page):
    router.pull("mail", "mail.news", rate="1/h", priority=-2, timeout=90, client={"max_in_flight": 40})
    router.call("/v1/events", [{"type": "mail.news", "payload": "", "group": "<b>tenant</b>"}] * 4)
    router.ack("mail", router.pull("mail", "mail.news"))
    page = await open_page(f"{router.url}/#/clients/mail")
    await expect(page.locator(".options .chip")).to_have_text(
        ["40 in flight at most", "Rate 1/h", "Priority -2", "Timeout 90 s"]
    )
    await page.get_by_role("link", name="3 events").click()
    await expect(rows(page).locator(".state small")).to_have_text(["for the rate of 1/h"] * 3)
    await expect(rows(page).first).to_contain_text("group <b>tenant</b>")
    await rows(page).first.locator("a.event").click()
    await expect(page.locator(".timeline")).to_contain_text("It waits for the rate of 1/h")


async def test_timers_are_listed_and_an_expired_events_trace_says_so(router, open_page):
    router.pull("mail", "reminder")
    router.publish("reminder", delay=60)
    router.publish("reminder", id="stale", expires="1ms")
    page = await open_page(f"{router.url}/#/publish?type=reminder")
    await page.get_by_label("Delay in seconds").fill("60")
    await page.get_by_label("Timer").fill("cart:17")
    await button(page, "Publish").click()
    await page.get_by_role("link", name="Overview").click()
    await page.get_by_role("link", name="1 timer").click()
    await expect(rows(page).locator('[data-label="Timer"]')).to_have_text(["cart:17"])
    await page.goto(f"{router.url}/#/events/stale")
    await expect(page.locator(".delivery h2")).to_have_text("mail Expired")


async def test_a_schedule_shows_its_result_and_can_be_run_and_removed(start_router, open_page):
    router, ticks = start_router(delivery_heartbeat="200ms", delivery_node_timeout="1s"), "schedule.reports.nightly"
    router.pull("reports", ticks, schedule={"cron": "0 2 29 2 *", "tz": "Europe/Berlin"})
    page = await open_page(router.url)
    await page.get_by_role("link", name="Schedules").click()
    await expect(rows(page)).to_contain_text("0 2 29 2 * Europe/Berlin")
    await button(page, "Run now").click()
    await expect(page.get_by_role("status")).to_have_text("Published a tick of nightly.")
    router.ack("reports", router.pull("reports", ticks))
    await expect(rows(page).locator(".badge")).to_have_text(["No live node", "Acked"])
    await button(page, "Remove").click()
    await button(page.get_by_role("dialog"), "Remove").click()
    await expect(page.get_by_text("No schedules yet")).to_be_visible()
