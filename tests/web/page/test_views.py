"""What holds for every view, and the views of events and traffic."""

import pytest
from playwright.async_api import expect

from tests.harness import wait_for
from tests.web.page.scenes import button, drawn, fail_next, part, rows

pytestmark = pytest.mark.asyncio(loop_scope="module")


def markup(what):
    """It also has what would break a URL that was put together carelessly, and is too long for any line."""
    return f'<img src=x onerror="alert(1)"><b>{what} ?a=1&b=%2#{"w" * 150}'


async def test_on_a_phone_every_view_shows_markup_as_text_and_fits_the_width(router, open_page):
    client, kind, key, payload, error, node = map(markup, ("client", "type", "key", "payload", "error", "node"))
    event_id = markup("id") + "/.."
    router.pull(part(client), kind, node=node)
    page = await open_page(f"{router.url}/#/tail", viewport={"width": 360, "height": 740})

    async def shows(*texts):
        for text in texts:
            await expect(page.locator("main")).to_contain_text(text[:150])
        assert await page.locator("main img[src=x], main [onerror]").count() == 0
        # Cards clip what overflows them, so each is measured as well as the page.
        too_wide = "parts => parts.filter(part => part.scrollWidth > part.clientWidth).map(part => part.className)"
        assert await page.locator("html, .card").evaluate_all(too_wide) == []

    async def follow(name, within="main"):
        await page.locator(within).get_by_role("link", name=name).first.click()

    await shows("Waiting for events")
    router.publish(kind, payload, id=event_id, key=key, publisher=client, headers={"note": markup("header")})
    await shows(kind, key, payload, client)
    router.publish(kind, "second", key=key)
    [event] = router.pull(part(client), kind, node=node)
    router.call(f"/v1/clients/{part(client)}/nack", {"leases": [event["lease"]], "error": error, "delay": 3600})

    await follow("Map", "header.top")
    await shows(client, kind)
    await follow(client)
    await shows(f"Through {client}")
    await follow("Publish", "header.top")
    await shows("Payload")
    await follow("Events", "header.top")
    await shows(kind, key, payload, client)
    await follow("Overview", "header.top")
    await shows(client, kind, node, "blocked by a failing event")
    await follow(client, "table")
    await shows("Blocked keys", key, error, node)
    await follow("Pending 2")
    await shows("behind seq 1", error, key)
    await follow(event_id)
    await shows("Attempt 1 failed", client, kind, key, payload, error, node, markup("header"))


async def test_each_view_and_its_filters_survive_a_reload(router, open_page):
    router.pull("billing", "invoice.*")
    router.pull("mailer", "order.*")
    router.publish("invoice.paid", id="first", key="customer 4", publisher="shop")
    router.publish("invoice.void", id="second", publisher="desk")
    fail_next(router, "billing", "invoice.*", reject=True)
    router.publish("order.placed", id="third", publisher="shop")
    page = await open_page(router.url, timezone_id="Asia/Kolkata")

    async def survives(found, texts):
        await expect(found).to_contain_text(texts)
        await expect(found).to_have_count(len(texts))
        await page.reload()
        await expect(found).to_contain_text(texts)
        await expect(found).to_have_count(len(texts))

    await page.get_by_label("Filter by id or type").fill("order")
    await page.get_by_role("link", name="Published", exact=True).click()
    await survives(rows(page), ["shop", "mailer"])
    await expect(page.get_by_label("Filter by id or type")).to_have_value("order")

    await page.get_by_role("link", name="Map").click()
    await page.locator(".map").get_by_role("link", name="billing").click()
    await survives(page.locator(".map a"), ["shop", "desk", "invoice.paid", "invoice.void", "billing"])
    await expect(page.locator(".map path")).to_have_count(4)

    await page.get_by_role("link", name="Open client id").click()
    await page.get_by_role("link", name="Dead letters").click()
    await page.get_by_label("Key").fill("customer 4")
    await button(page, "Filter").click()
    await survives(rows(page), ["first"])

    await page.get_by_role("link", name="invoice.paid").click()
    await survives(page.locator(".timeline li"), ["Published by shop", "Attempt 1 rejected", "Dead letter"])

    await page.get_by_role("link", name="Events").first.click()
    await page.get_by_label("Type").fill("invoice.*")
    await page.get_by_label("From").fill("2020-01-02T05:30")
    await button(page, "Search").click()
    await survives(rows(page), ["second", "first"])
    assert page.url.endswith("since=2020-01-02T00%3A00%3A00.000Z")
    await expect(page.get_by_label("From")).to_have_value("2020-01-02T05:30")

    await page.get_by_role("link", name="Live tail").click()
    await expect(button(page, "Watch")).to_be_visible()  # The view before has a Type field too.
    await page.get_by_label("Type").fill("order.*")
    await button(page, "Watch").click()
    await page.reload()
    await page.mouse.move(0, 0)
    await expect(rows(page)).to_contain_text("order.placed")
    router.call("/v1/events", [{"type": kind, "payload": ""} for kind in ("invoice.paid", "order.lost")])
    await expect(rows(page).locator(".event .name")).to_have_text(["order.lost", "order.placed"])


async def test_the_tail_holds_still_under_the_pointer_and_long_lists_are_paged(router, open_page):
    page = await open_page(f"{router.url}/#/tail", provokes=["404"])
    await expect(page.get_by_text("Waiting for events")).to_be_visible()
    router.publish("first.one")
    await rows(page).hover()
    await expect(page.get_by_text("Held while you read")).to_be_visible()
    router.call("/v1/events", [{"type": f"later.{n}", "payload": ""} for n in range(60)])
    await expect(page.get_by_text("60 newer to come")).to_be_visible()
    await drawn(page)
    assert await rows(page).count() == 1
    await page.mouse.move(0, 0)
    await expect(rows(page).first).to_contain_text("later.59")

    await page.get_by_role("link", name="Map").click()
    await expect(page.get_by_text("Busiest 14 of 61")).to_be_visible()
    await page.get_by_label("Filter by id or type").fill("later.59")
    await expect(page.locator(".map a")).to_contain_text(["http", "later.59"])

    await page.get_by_role("link", name="Events", exact=True).click()
    await page.get_by_role("link", name="Older").click()
    await expect(rows(page)).to_have_count(11)
    await page.get_by_role("link", name="first.one").click()
    await expect(page.get_by_text("No client id has this event")).to_be_visible()

    for address, answer in {
        "events/gone": "No pending or retained event has the id",
        "clients/gone": "No such client id",
        "events%2": "names no view",
    }.items():
        await page.goto(f"{router.url}/#/{address}")
        await expect(page.locator("main")).to_contain_text(answer)


async def test_a_trace_says_so_once_history_from_its_time_is_gone(start_router, open_page):
    router = start_router(storage_history_size="16KiB")
    router.pull("billing", "invoice.*")
    router.publish("invoice.paid", id="old")
    page = await open_page(f"{router.url}/#/events/old")
    await expect(page.locator(".timeline")).to_be_visible()
    await expect(page.locator(".notice")).to_have_count(0)
    wait_for(lambda: router.publish("filler", "x" * 20_000) and router.call("/v1/events/old")["history_from"])
    await expect(page.locator(".notice")).to_contain_text("is gone. Some attempts")
