"""What the page says that it will do is what happens, once, while events go on arriving and dying."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import expect

from tardis.web.access import token_hash
from tests.harness import until
from tests.operations.service import PATIENT, Service, ids
from tests.web.page.scenes import button, rows
from tests.web.peers import Node

pytestmark = pytest.mark.asyncio(loop_scope="module")

RIGHTS = {"admin": "admin = true", "viewer": "view = true", "own": 'view = true\nclients = ["t*"]\nsubscribe = ["*.x"]'}
TOKENS = "".join(f'[[auth.tokens]]\nname = "{n}"\nhash = "{token_hash(n)}"\n{r}\n' for n, r in RIGHTS.items())
SETTINGS = PATIENT | {"storage_event_files": False}


@pytest.fixture
def service(shared_router, name):
    return Service(shared_router, name)


@asynccontextmanager
async def traffic(step):
    """Repeats `step` meanwhile. Gives a function that waits for two more rounds of it."""
    rounds, is_over = [], False

    async def run():
        while not is_over:
            rounds.append(await asyncio.to_thread(step))

    async def more():
        wanted = len(rounds) + 2
        await until(lambda: len(rounds) >= wanted)

    running = asyncio.create_task(run())
    try:
        await more()
        yield more
    finally:
        is_over = True
        await running


async def number_in(dialog, before):
    await expect(dialog).to_contain_text(before)
    return int((await dialog.inner_text()).partition(before)[0].split()[-1].replace(",", ""))


async def lose_answer(page, url):
    async def lose(route):
        await route.fetch()
        await route.abort()

    await page.route(url, lose, times=1)


async def test_discard_all_spares_the_events_that_die_while_it_asks(service, open_page):
    service.publish_many(2000)
    page = await open_page(f"{service.router.url}/#/clients/{service.name}/dead")
    dialog = page.get_by_role("dialog")
    async with traffic(lambda: service.fail(service.pull(max=1), reject=True)) as more:
        await button(page, "Discard all").click()
        said = await number_in(dialog, " dead letter")
        await more()
        await button(dialog, "Discard").click()
        await expect(page.get_by_role("status")).to_contain_text(f"Discarded {said:,} dead letter")
    counts = service.counts()
    assert (counts["pending"] + counts["dead"], counts["dead"] > 0) == (2000 - said, True)


async def test_a_replay_under_traffic_names_discarded_events_and_is_done_once_if_its_answer_is_lost(service, open_page):
    service.bury()
    service.post("dead/discard")
    page = await open_page(f"{service.router.url}/#/clients/{service.name}", provokes=["ERR_FAILED"])
    dialog, published = page.get_by_role("dialog"), []

    def step():
        published.append(service.publish())
        service.ack(service.pull())

    async with traffic(step) as more:
        await button(page, "Replay").click()
        await button(dialog, "Count events").click()
        said = await number_in(dialog, " events will be delivered")
        await expect(dialog).to_contain_text("includes 1 event that had been discarded")
        await more()
        await lose_answer(page, "**/v1/plans/*")
        await button(dialog, "Replay").click()
        await expect(dialog).to_contain_text("answer was lost")
        await more()
        await button(dialog, "Replay").click()
        await expect(page.get_by_role("status")).to_have_text(f"Replayed {said:,} events.")
    assert service.counts()["acked"] == len(published) + said


@pytest.mark.parametrize(("action", "verb"), [("Unsubscribe", "Discard them and unsubscribe"), ("Remove", "Remove")])
async def test_what_cannot_spare_new_events_asks_again(shared_router, name, open_page, action, verb):
    with Node(shared_router) as node:
        node.greet(name).ask("declare", subscriptions=[{"type": name}])
        node.ask("goodbye")
    page = await open_page(f"{shared_router.url}/#/clients/{name}", provokes=["409", "404"])
    dialog = page.get_by_role("dialog")
    async with traffic(lambda: shared_router.publish(name)) as more:
        await button(page, action).click()
        await expect(button(dialog, verb)).to_be_visible()
        await more()
        await button(dialog, verb).click()
        await expect(dialog).to_contain_text("since the count, so nothing was done")
        assert shared_router.counts(name)["subscriptions"] == [name]
        await dialog.get_by_label("Also discard").check()
        await button(dialog, verb).click()
        await expect(dialog).to_be_hidden()
    assert not shared_router.counts(name).get("subscriptions")


async def test_an_id_with_only_state_is_removed_and_a_failed_count_can_be_tried_again(service, open_page):
    service.publish(key="k")
    service.post("commit", lease=service.take(1)[0]["lease"], state={"head": "h"})
    page = await open_page(f"{service.router.url}/#/clients/{service.name}", provokes=["ERR_FAILED", "404"])
    dialog = page.get_by_role("dialog")
    await lose_answer(page, "**/remove")
    await button(page, "Remove").click()
    await expect(dialog).to_contain_text("Nothing was done")
    await button(dialog, "Try again").click()
    await expect(dialog).to_contain_text("the state of 1 key")
    await button(dialog, "Remove").click()
    await expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert service.counts() == {}


async def test_a_second_click_or_enter_does_not_resend_the_next_row(service, open_page):
    *_, last = service.bury(), service.bury(), service.bury()
    page = await open_page(f"{service.router.url}/#/clients/{service.name}/dead")
    await button(rows(page).first, "Resend").click()
    await expect(rows(page)).to_have_count(2)
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)
    await button(rows(page).first, "Resend").press("Enter")
    await expect(rows(page)).to_have_count(1)
    await expect(page.locator(".card:focus")).to_contain_text("Dead letters")
    await page.keyboard.press("Enter")
    assert ids(service.listed("dead")) == [last]


async def test_a_pause_that_matches_nothing_says_so_and_a_resume_ends_only_its_own(service, open_page):
    page = await open_page(f"{service.router.url}/#/clients/{service.name}")
    dialog = page.get_by_role("dialog")

    async def pause(pattern):
        await button(page.locator(".heading"), "Pause").click()
        await dialog.get_by_label("Type").fill(pattern)
        await button(dialog, "Pause").click()

    await pause(service.name)
    await button(dialog, "Pause anyway").click()
    await expect(page.locator("main .notice")).to_contain_text("matches no type")
    await pause(f"{service.pattern} ")
    await expect(page.get_by_text(f"Delivery is paused for {service.pattern}.")).to_be_visible()
    await pause("*")
    await button(page.locator(".notice", has_text="all types"), "Resume").click()
    await expect(page.get_by_role("status")).to_contain_text("Still paused")
    assert service.counts()["paused"] == [service.name, service.pattern]


async def test_the_form_publishes_once_and_changes_no_header(service, open_page):
    page = await open_page(f"{service.router.url}/#/publish", provokes=["ERR_FAILED"])
    await page.get_by_label("Type").fill(f"{service.name}.x ")
    await page.get_by_label("Key").fill(" k ")
    for twice in ("a: 1\na: 2", '{"a": "1", "a": "2"}'):
        await page.get_by_label("Headers").fill(twice)
        await button(page, "Publish").click()
        await expect(page.get_by_role("alert")).to_contain_text("given twice")
    await page.get_by_label("Headers").fill('{"a": "b: \\"c\\"", "n": 12345678901234567890}')
    await lose_answer(page, "**/v1/events")
    await button(page, "Publish").click()
    await expect(page.get_by_role("alert")).to_contain_text("may have been stored")
    await button(page, "Publish").dblclick()
    await expect(page.get_by_text("Already published")).to_be_visible()
    [event] = service.listed("pending")
    assert (event["type"], event["key"]) == (f"{service.name}.x", "k")
    assert event["headers"] == {"a": 'b: "c"', "n": "12345678901234567890"}
    await button(page, "Publish another").click()
    await until(lambda: service.counts()["pending"] == 2)


async def test_the_form_publishes_once_on_a_shard_and_after_the_dedup_window(start_router, open_page):
    router = start_router(cluster_shard=1, cluster_shards=8, delivery_dedup_window="50ms")
    page = await open_page(f"{router.url}/#/publish?type=note", provokes=["409", "ERR_FAILED"])

    async def lose_receipt(route):
        answer = await route.fetch()
        await (route.abort() if answer.ok else route.fulfill(response=answer))

    await page.route("**/v1/events", lose_receipt)
    await button(page, "Publish").click()
    await expect(page.get_by_role("alert")).to_contain_text("may have been stored")
    await button(page, "Publish").click()
    await expect(page.get_by_text("Already published as seq 1")).to_be_visible()


async def test_a_token_is_offered_only_what_it_may_do(start_router, open_page):
    service = Service(start_router(toml=TOKENS, token="admin"), "till")
    service.bury("x"), service.bury("y")
    page = await open_page(f"{service.router.url}/#/clients/till/dead", provokes=["401"])
    for token, offered in {"viewer": ["Filter"], "own": ["Resend all", "Filter", "Resend"]}.items():
        await page.get_by_label("Token").fill(token)
        await button(page, "Sign in").click()
        await expect(rows(page)).to_have_count(2)
        await expect(page.locator("main").get_by_role("button")).to_have_text(offered)
        await expect(page.get_by_role("link", name="Publish")).to_have_count(0)
        await button(page, "Sign out").click()
        await expect(page.get_by_label("Token")).to_be_visible()


async def test_a_router_whose_ids_were_all_removed_is_not_called_new(router, open_page):
    router.publish("invoice.paid", publisher="shop")
    router.call("/v1/clients/shop/remove", {})
    page = await open_page(router.url)
    await expect(page.get_by_text("Journal on disk")).to_be_visible()
    await expect(page.get_by_text("Nothing has been published yet")).to_have_count(0)
