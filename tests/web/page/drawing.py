"""An app to draw in, and ways to use the editor as a person would."""

import asyncio
import contextlib
import json
import re

from playwright.async_api import expect

from tardis_client.flows import App
from tests.web.page.scenes import button

DESKTOP = {"viewport": {"width": 1400, "height": 1000}}
PHONE = {"viewport": {"width": 390, "height": 780}, "has_touch": True, "is_mobile": True}

EXPENSE = {
    "name": "expense",
    "start": "reserve",
    "steps": {"reserve": {"run": "reserve@1", "next": "pay"}, "pay": {"run": "pay@1"}},
}


@contextlib.asynccontextmanager
async def office(router, *flows, url=None):
    """A running worker. Its `calls` lists the function and the key of each call."""
    app = App("office", url=url or router.url, token=router.token, grace=0)
    app.calls = []

    def register(name):
        async def step(ctx):
            app.calls.append((name, ctx.key))

        step.__doc__ = f"Does the <b>{name}</b>."
        app.step(f"{name}@1")(step)

    for name in ("reserve", "release", "pay", "notify"):
        register(name)

    @app.resource("ledger")
    def ledger():
        """The books."""
        return {}

    @app.step("split@1")
    async def split(ctx):
        for word in ctx.props["text"].split():
            yield {"word": word}

    @app.step("count@1")
    async def count(ctx):
        ctx.state.head = str(int(ctx.state.head or 0) + 1)

    for flow in flows:
        app.add(flow)
    async with app:
        await app.ready()
        yield app


def entry(router, name="expense"):
    return router.call(f"/v1/apps/office/flows/{name}")


async def deploy(router, document, **options):
    version = router.call("/v1/apps/office")["flows"].get(document["name"], {}).get("version", 0)
    body = {"text": json.dumps(document), "format": "json", "version": version}
    return await asyncio.to_thread(router.call, "/v1/apps/office/deploy", body, **options)


def deployed(router, name="expense"):
    field = f"revision.{entry(router, name)['revision']}"
    return json.loads(router.call(f"/v1/clients/flows.office/state/catalog?field={field}")["fields"][field])


def editor_url(router, name="expense"):
    return f"{router.url}/#/flows/office/~edit/{name}"


def box(page, step):
    return page.locator(f'.canvas [data-step="{step}"]')


def item(page, label):
    return page.locator(f'.palette [data-item="{label}"]')


def plus(page, which):
    return button(page, f"Add a step from {which}")


def field(page, label):
    return page.locator(".inspector").get_by_label(label, exact=True)


def dialog(page):
    return page.get_by_role("dialog")


def has_steps(page, *names):
    """From top to bottom."""
    return expect(page.locator(".canvas [data-step] .title")).to_have_text(list(names))


def is_sound(page):
    return expect(page.locator(".verdict")).to_have_text("No mistakes")


def is_marked(page, step):
    return expect(box(page, step)).to_have_attribute("aria-label", re.compile(r": \d+ mistakes?;"))


async def drag(page, source, target, position=None):
    # The first hover lets the last edit be drawn. Its check may then put a list of mistakes where the source was.
    await source.hover()
    await expect(page.locator(".verdict")).to_have_attribute("aria-busy", "false")
    await source.hover()
    await page.mouse.down()
    for _ in range(2):  # The first move begins the drag.
        await target.hover(position=position, force=True)
    await page.mouse.up()


async def drag_to_canvas(page, label):
    await drag(page, item(page, label), page.locator(".canvas"), {"x": 50, "y": 300})


async def type_into(control, text):
    await control.click(click_count=3)
    await control.press_sequentially(text)


async def begin(page, name):
    await button(page, "New flow").click()
    await type_into(dialog(page).get_by_label("Name"), name)
    await button(page, "Start drawing").click()
    await expect(page.get_by_text("Add the first step")).to_be_visible()


async def confirm_deploy(page, *changes):
    await button(page.locator("main"), "Deploy").click()
    for change in changes:
        await expect(dialog(page)).to_contain_text(change)
    await button(dialog(page), "Deploy").click()
    await expect(page.get_by_role("heading", name="Revisions")).to_be_visible()


async def confirm(page, action, verb=None):
    await button(page, action).click()
    await button(dialog(page), verb or action).click()
    await expect(dialog(page)).to_be_hidden()


async def upload(page, name, text):
    async with page.expect_file_chooser() as choosing:
        await button(page, "Upload").click()
    await (await choosing.value).set_files({"name": name, "mimeType": "text/plain", "buffer": text.encode()})


async def download(page):
    async with page.expect_download() as downloading:
        await button(page, "Download").click()
    file = await downloading.value
    return file.suggested_filename, (await file.path()).read_text()
