"""The console's main paths in Firefox, with the demo's traffic running.

Playwright drives only its own build of Firefox, so this uses Mozilla's driver on the system's.
"""

import shutil

import pytest
from marionette_driver import By, errors
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette

from benchmarks.server import free_port
from tests.cli.test_demo import page_of
from tests.harness import PATIENCE, TARDIS, wait_for

NOTE_FAULTS = """
window.faults = [];
const note = (event) => window.faults.push(String(event.message ?? event.reason ?? event.violatedDirective));
for (const kind of ["error", "unhandledrejection", "securitypolicyviolation"]) window.addEventListener(kind, note);
"""


class Page:
    """The demo's console, in which things are found by a CSS selector and their text."""

    def __init__(self, driver):
        self.driver = driver

    def find(self, selector, text=""):
        def look():
            try:
                return next(
                    (each for each in self.driver.find_elements(By.CSS_SELECTOR, selector) if text in each.text), None
                )
            except errors.StaleElementException:
                return None

        return wait_for(look)

    def click(self, selector, text=""):
        self.find(selector, text).click()

    def drag(self, source, target):
        mouse = self.driver.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
        start = self.find(source)
        self.driver.execute_script("arguments[0].scrollIntoView({block: 'nearest'})", [start])
        mouse.pointer_move(0, 0, origin=start).pointer_down()
        mouse.pointer_move(0, 0, duration=100, origin=self.find(target)).pointer_up().perform()


@pytest.fixture
def page(spawn, tmp_path):
    if not (firefox := shutil.which("firefox-esr") or shutil.which("firefox")):
        pytest.skip("Firefox is not installed")
    url = page_of(spawn([*TARDIS, "demo", "--port", "0"]))
    options = {"workspace": str(tmp_path), "gecko_log": str(tmp_path / "firefox.log"), "startup_timeout": 3 * PATIENCE}
    driver = Marionette(bin=firefox, port=free_port(), headless=True, **options)
    try:
        driver.start_session()
        driver.set_window_rect(width=1280, height=900)
        driver.navigate(url)
        driver.execute_script(NOTE_FAULTS, sandbox=None)
        yield Page(driver)
        assert driver.execute_script("return window.faults", sandbox=None) == []
    finally:
        driver.instance.close(clean=True)


def test_an_order_is_found_its_dead_letter_discarded_and_an_event_published_and_seen(page):
    page.find("main", "accounts")
    page.click("nav a", "Map")
    page.find(".causes", "invoice.paid")
    page.find(".map path")
    page.find(".find input").send_keys("4711", Keys.ENTER)
    page.click("a.event", "order.placed")
    page.find(".story .stop", "It is a dead letter")
    page.click(".story .stop summary", "is not an e-mail address")
    page.find(".story pre", "in send_mail")
    page.click(".story .stop button", "Discard")
    page.find("dialog", "invoice.paid:4711")
    page.click("dialog button", "Discard")
    page.find(".story .stop", "An operator discarded it")
    page.driver.go_back()
    page.find("mark", "4711")

    page.click("nav a", "Publish")
    page.find("main input[name=type]").send_keys("firefox.tried")
    page.click("main button", "Publish")
    page.find("main", "Publish another")
    page.click("nav a", "Live tail")
    page.find("main input[name=type]").send_keys("firefox.*", Keys.ENTER)
    page.find("tbody", "firefox.tried")


def test_a_flow_is_drawn_deployed_run_and_signalled(page):
    page.click("nav a", "Flows")
    page.click("main button", "New flow")
    page.find("dialog input").send_keys("expense", Keys.ENTER)
    page.drag('[data-item="Wait"]', ".canvas")
    page.find("[data-names] input:focus").send_keys("approved")
    page.find(".canvas .label", "approved")
    page.drag('[data-item="pay@1"]', ".canvas .label")
    page.find('.canvas [data-step="wait"][aria-label*="approved: pay"]')
    page.find(".verdict", "No mistakes")
    page.click("main button", "Deploy")
    page.find("dialog", "Adds the task 'pay'")
    page.click("dialog button", "Deploy")

    page.click("main button", "Start a run")
    page.find("dialog textarea").send_keys('{"amount": 400, "reserved": 400}')
    page.click("dialog button", "Start")
    page.click(".heading button", "Signal")
    page.find("dialog", "The run goes on to 'pay'")
    page.click("dialog button", "Send signal")
    page.find(".heading .badge", "Done")
    page.find("main pre", '"paid": 400')
