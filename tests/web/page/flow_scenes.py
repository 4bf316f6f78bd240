"""Workers for the tests of flows on the page, and ways to find things in those views."""

import contextlib
import re

from playwright.async_api import expect

from tardis_client import Reject
from tardis_client.flows import App, Flow
from tests.harness import PATIENCE
from tests.web.page.scenes import button


async def nothing(ctx):
    return None


async def rejects(ctx):
    raise Reject("the bank is shut")


@contextlib.asynccontextmanager
async def working(router, *flows, url=None, **functions):
    """A worker of the app `shop`. Each function that is not None becomes NAME@1. `refund` undoes `charge`."""
    app = App("shop", url=url or router.url, token=getattr(router, "token", None), grace=0)
    for name, function in ({"charge": nothing, "refund": nothing, "pass": nothing} | functions).items():
        if function:
            app.step(f"{name}@1", undo="refund@1" if name == "charge" else None)(function)
    for flow in flows:
        app.add(flow)
    async with app:
        await app.ready(PATIENCE)
        yield app


def expense():
    """Two stages of approval, which take the same signal."""
    flow = Flow("expense", start="charge").step("charge", run="charge@1", next="manager", props={"fee": 2.0})
    flow.wait("manager", signals={"approve": "finance", "decline": "end"}, timeout="14d", on_timeout="end")
    return flow.wait("finance", signals={"approve": "pay"}).step("pay", run="pass@1")


def box(page, step):
    return page.locator(f'[data-step="{step}"]')


def says(page, step, text):
    return expect(box(page, step)).to_have_attribute("aria-label", re.compile(f"^{step}: {text};"))


def notice(page, text):
    return page.locator("main .notice").filter(has_text=text)


async def lit(page):
    return set(await page.locator(".arrow.lit").evaluate_all("all => all.map(arrow => arrow.dataset.edge)"))


async def opened(page, label, verb):
    """Opens a request's dialog, and returns the button that sends it, once the preview has come."""
    await button(page.locator(".heading"), label).click()
    send = button(page.get_by_role("dialog"), verb)
    await expect(send).to_be_enabled()
    return send


async def send(page, label, verb):
    await (await opened(page, label, verb)).click()
    await expect(page.get_by_role("dialog")).to_have_count(0)
