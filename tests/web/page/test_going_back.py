"""Nothing is lost by going back, and the tail misses nothing in silence."""

import asyncio

import pytest
from playwright.async_api import expect

from tests.harness import until
from tests.operations.service import Service
from tests.web.page.scenes import button, drawn, rows, set_hidden

pytestmark = pytest.mark.asyncio(loop_scope="module")

SETTINGS = {"storage_event_files": False}


@pytest.fixture
def service(shared_router, name):
    return Service(shared_router, name)


@pytest.mark.parametrize(("view", "onward"), [("events", "Older"), ("clients/{}/pending", "Next")])
async def test_a_list_is_found_again_with_its_page_its_place_and_what_was_typed(service, open_page, view, onward):
    service.publish_many(110)
    page = await open_page(f"{service.router.url}/#/{view.format(service.name)}?type={service.pattern}")
    await expect(rows(page)).to_have_count(50)
    first = await rows(page).first.locator("a.event").get_attribute("href")
    await page.get_by_role("link", name=onward, exact=True).click()
    await expect(rows(page).first.locator("a.event")).not_to_have_attribute("href", first)
    await page.get_by_label("Key").fill("not applied yet")
    link = rows(page).nth(40).locator("a.event")
    await link.scroll_into_view_if_needed()
    before = await page.evaluate("scrollY"), await link.get_attribute("href")
    await link.click()
    await expect(page.locator(".timeline")).to_be_visible()
    service.publish_many(5)
    await page.go_back()
    await expect(page.get_by_label("Key")).to_have_value("not applied yet")
    assert (await page.evaluate("scrollY"), await link.get_attribute("href")) == before
    assert before[0] > 0


async def test_the_form_is_found_again_and_its_event_shows_in_the_tail(service, open_page):
    page = await open_page(f"{service.router.url}/#/publish?type={service.name}.x")
    await page.get_by_label("Payload").fill("typed with care")
    await button(page, "Publish").click()
    await page.get_by_role("link", name="See its trace").click()
    await expect(page.locator(".timeline")).to_be_visible()
    await page.go_back()
    await expect(page.get_by_label("Payload")).to_have_value("typed with care")
    await expect(page.get_by_role("link", name="See its trace")).to_be_visible()
    await page.get_by_role("link", name="Live tail").click()
    await expect(rows(page).first).to_contain_text("typed with care")


async def test_the_tail_fills_in_what_came_while_it_was_hidden_paused_or_left(service, open_page):
    service.publish(payload="before")
    page = await open_page(f"{service.router.url}/#/tail?type={service.pattern}")
    payloads = rows(page).locator("code")
    await expect(payloads).to_have_text(["before"])
    await set_hidden(page, True)
    service.publish(payload="hidden")
    await set_hidden(page, False)
    await expect(payloads).to_have_text(["hidden", "before"])

    await rows(page).first.locator("a.event").click()
    await expect(page.locator(".timeline")).to_be_visible()
    service.publish(payload="away")
    await page.mouse.move(0, 0)
    await page.go_back()
    await expect(payloads).to_have_text(["away", "hidden", "before"])

    await button(page, "Pause").click()
    await drawn(page)
    service.publish_many(100)
    await expect(page.get_by_text("100 newer to come")).to_be_visible()
    await button(page, "Follow").click()
    await expect(rows(page)).to_have_count(100)
    await expect(page.get_by_text("Some events were skipped")).to_have_count(0)
    await set_hidden(page, True)
    service.publish_many(101)
    await set_hidden(page, False)
    await expect(page.get_by_text("Some events were skipped")).to_be_visible()


async def test_the_tail_says_so_when_history_no_longer_has_what_it_missed(start_router, open_page):
    router = start_router(storage_history_size="1MiB")
    router.publish("t")
    page = await open_page(f"{router.url}/#/tail?type=t")
    await expect(rows(page)).to_have_count(1)
    await set_hidden(page, True)
    await asyncio.sleep(0.2)
    router.publish("t", id="lost")
    await until(lambda: router.publish("noise", "x" * 100_000) and router.request("/v1/events/lost")[0] == 404)
    await page.route("**/v1/status/stream*", lambda _: None)  # The status, which tells of history too, may come later.
    await set_hidden(page, False)
    await expect(page.get_by_text("Some events may be missing here")).to_be_visible(timeout=5000)
    later = await open_page(f"{router.url}/#/tail?type=t")
    await expect(later.get_by_text("History has none from the last hour")).to_be_visible()
