"""Ways to set a router up, and to find things on the page as a person would."""

from urllib.parse import quote


def part(name):
    return quote(name, safe="")


def fail_next(router, client_id, *types, **how):
    """Takes the id's due events and fails them."""
    events = router.pull(client_id, *types, max=100)
    router.call(f"/v1/clients/{part(client_id)}/nack", {"leases": [event["lease"] for event in events], **how})


def cell(page, client_id, column):
    row = page.get_by_role("row").filter(has=page.get_by_role("link", name=client_id, exact=True))
    return row.locator(f'[data-label="{column}"]')


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def rows(page):
    return page.locator("tbody tr")


async def drawn(page):
    """Waits until whatever drawing was asked for has had its turn."""
    await page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


async def set_hidden(page, hidden):
    """Hides or shows the tab, which a browser without a screen never does by itself."""
    script = """value => {
        Object.defineProperty(document, "hidden", {value, configurable: true});
        document.dispatchEvent(new Event("visibilitychange"));
    }"""
    await page.evaluate(script, hidden)
