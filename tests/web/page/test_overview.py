"""The overview, and the page's connection to the router."""

import asyncio
import re
import signal

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import expect

from tardis.web.access import token_hash
from tests.harness import until
from tests.web.page.scenes import button, cell, drawn, rows, set_hidden

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_an_empty_page_offers_commands_and_then_follows_the_counts_without_a_reload(router, open_page):
    page = await open_page(router.url)
    for command in ("tardis subscribe --id billing 'invoice.*'", "tardis publish invoice.paid", "tardis demo"):
        await expect(page.get_by_text(command)).to_be_visible()

    router.pull("billing", "invoice.*", node="till-1")
    await expect(cell(page, "billing", "Subscribes to")).to_have_text("invoice.*")
    await expect(cell(page, "billing", "Nodes")).to_have_text(re.compile(r"till-1\d+ s ago"))
    curl = await asyncio.create_subprocess_shell(await page.get_by_text("curl ").inner_text())
    assert await curl.wait() == 0
    for _ in range(4):
        router.publish("invoice.sent", publisher="shop")
    router.ack("billing", router.pull("billing", "invoice.*", node="till-1", max=3)[:1])

    for column, number in {"Delivered": "3", "Acked": "1", "Pending": "4", "In flight": "2"}.items():
        await expect(cell(page, "billing", column)).to_have_text(number)
    await expect(cell(page, "shop", "Published")).to_have_text("4")
    await expect(cell(page, "shop", "Publishes")).to_have_text("invoice.sent")
    await expect(page.get_by_text("tardis demo")).to_be_hidden()
    await expect(page.locator(".legend").last).to_have_text("Pending 4")


async def test_the_page_says_when_the_router_stops_and_shows_its_repairs_once_it_is_back(router, open_page):
    router.pull("billing", "invoice.*")
    router.publish("invoice.paid")
    page = await open_page(router.url, provokes=["net::ERR_", "503"])
    await expect(cell(page, "billing", "Pending")).to_have_text("1")
    await expect(page.get_by_title("No live node declares")).to_have_count(0)

    await asyncio.to_thread(router.stop)
    await expect(page.get_by_role("alert")).to_contain_text("Lost the router")
    (router.data / "clients.jsonl").write_text("")
    await asyncio.to_thread(router.start)
    router.publish("invoice.paid")

    await expect(cell(page, "billing", "Pending")).to_have_text("2")
    await expect(page.get_by_text("Lost the router")).to_be_hidden()
    await expect(page.locator(".repairs")).to_contain_text("clients.jsonl")
    await expect(page.get_by_title("No live node declares")).to_have_text("invoice.*")


async def test_an_event_beyond_repair_raises_an_alarm_and_cannot_be_resent(start_router, open_page):
    router = start_router(storage_event_files="false")
    router.pull("billing", "invoice.*")
    router.publish("invoice.paid", "seventeen")
    await router.restart(signal.SIGTERM)  # The event is then no longer in memory.
    with min((router.data / "journal").glob("*.jsonl")).open("r+b") as journal:
        journal.seek(journal.read().index(b"seventeen"))
        journal.write(b"X")
    assert router.pull("billing", "invoice.*") == []

    page = await open_page(router.url)
    await expect(page.get_by_role("alert")).to_contain_text("Damage beyond repair")
    await page.get_by_role("link", name="billing 1 dead letter").click()
    await expect(rows(page)).to_contain_text("seq 1 is damaged beyond repair")
    await expect(rows(page).get_by_role("button")).to_have_text(["Discard"])


async def test_a_router_that_falls_silent_counts_as_lost_until_it_speaks_again(router, open_page):
    page = await open_page("about:blank")
    await page.clock.install()
    await page.goto(router.url)
    await expect(page.locator(".connection")).to_have_text("Live")

    router.process.send(signal.SIGSTOP)
    await page.clock.fast_forward(10_000)
    await expect(page.get_by_role("alert")).to_contain_text("Lost the router")
    router.process.send(signal.SIGCONT)
    await expect(page.locator(".connection")).to_have_text("Live")


async def test_signing_in_needs_a_token_that_may_view_and_keeps_it_out_of_urls(start_router, open_page):
    admin, client, viewer = (f"{name}-0123456789abcdef0123456789" for name in ("admin", "client", "viewer"))
    toml = f'[[auth.tokens]]\nname = "viewer"\nhash = "{token_hash(viewer)}"\nview = true\n'
    router = start_router(toml=toml, token=admin, auth_admin_token=admin, auth_client_token=client)
    router.pull("billing", "invoice.*")
    page = await open_page(f"{router.url}/#/clients/billing", provokes=["401", "403"])
    urls = []
    page.on("request", lambda request: urls.append(request.url))

    async def sign_in(token):
        await expect(page.get_by_label("Token")).to_be_focused()
        await page.keyboard.insert_text(token)
        await page.keyboard.press("Enter")

    await sign_in("wrong")
    await expect(page.get_by_role("alert")).to_contain_text("does not know this token")
    await sign_in(client)
    await expect(page.get_by_role("alert")).to_contain_text("may not view")
    await sign_in(f" {viewer} ")
    await expect(page.get_by_role("heading", name="billing")).to_be_visible()

    await page.reload()
    await expect(page.get_by_text("Retries until acked")).to_be_visible()
    await expect(page.locator("main").get_by_role("button")).to_have_count(0)
    await button(page, "Sign out").click()
    await expect(page.get_by_label("Token")).to_be_visible()
    assert await page.evaluate("sessionStorage.length + localStorage.length") == 0
    assert urls
    assert not any("0123456789" in url for url in [*urls, page.url])


async def test_live_updates_leave_focus_selection_scroll_and_a_pressed_link_alone(router, open_page):
    def publish(publisher, times):
        router.call("/v1/events", [{"type": "tick", "payload": "", "publisher": publisher}] * times)

    router.call("/v1/events", [{"type": "tick", "payload": "", "publisher": f"id-{n:02}"} for n in range(30)])
    page = await open_page(f"{router.url}/#/?sort=published")
    await expect(page.get_by_text("1\N{EN DASH}25 of 30")).to_be_visible()
    link = page.get_by_role("link", name="id-05")
    await link.focus()
    await link.select_text()

    publish("id-05", 2)
    await expect(rows(page).first).to_contain_text("id-05")
    await expect(link).to_be_focused()
    assert await page.evaluate("getSelection().toString()") == "id-05"

    await page.get_by_role("link", name="id-06").hover()
    await page.mouse.down()
    publish("id-07", 5)
    witness = await open_page(router.url)
    await expect(cell(witness, "id-07", "Published")).to_have_text("6")
    await drawn(page)
    await page.mouse.up()
    await expect(page.get_by_role("heading", name="id-06")).to_be_visible()

    await page.go_back()
    await page.get_by_role("link", name="Next").click()
    await expect(rows(page)).to_have_count(5)
    await rows(page).last.scroll_into_view_if_needed()
    scrolled = await page.evaluate("scrollY")
    assert scrolled > 0
    publish("id-07", 1)
    await expect(page.get_by_text("38 in all")).to_be_attached()
    assert await page.evaluate("scrollY") == scrolled


async def test_behind_a_path_prefix_streams_end_with_their_view_and_in_a_hidden_tab(router, open_page):
    streams = []

    async def forward(request):
        url = router.url + request.raw_path.removeprefix("/ops/tardis")
        async with session.get(url) as answer:
            response = web.StreamResponse(status=answer.status, headers=answer.headers)
            await response.prepare(request)
            streams.append(answer.url.path)
            try:
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
            finally:
                streams.remove(answer.url.path)
            return response

    proxy = web.Application()
    proxy.router.add_get("/ops/tardis/{rest:.*}", forward)
    runner = web.AppRunner(proxy, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with aiohttp.ClientSession() as session:
        page = await open_page(f"http://127.0.0.1:{runner.addresses[0][1]}/ops/tardis/#/tail")
        await expect(page.get_by_text("Waiting for events")).to_be_visible()
        await until(lambda: sorted(streams) == ["/v1/status/stream", "/v1/tail"])
        await page.get_by_role("link", name="Overview").click()
        await until(lambda: streams == ["/v1/status/stream"])
        await set_hidden(page, True)
        await until(lambda: streams == [])
        router.publish("invoice.paid", publisher="shop")
        await set_hidden(page, False)
        await expect(cell(page, "shop", "Published")).to_have_text("1")
        await page.close()
        await runner.cleanup()
