"""The app to draw in that `tardis demo` runs. The editor's palette shows its functions' docstrings."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import Any

from tardis_client import Reject
from tardis_client.flows import App, Context, Flow, Outcome

NAME = "office"
SMALL = 100
USUAL_AMOUNT = 250
WORK = 0.8
"""Seconds that a step takes, so that a run can be seen to move."""


def build(url: str) -> App:
    app = App(NAME, url=url, grace=0)
    app.resource("ledger")(ledger)
    app.step("triage@1")(triage)
    app.step("reserve@1", uses=["ledger"])(reserve)
    app.step("release@1", uses=["ledger"])(release)
    app.step("pay@1")(pay)
    app.step("notify@1")(notify)
    app.step("split@1")(split)
    app.step("count@1")(count)

    petty_cash = Flow("petty_cash", start="triage", description="Pays small expenses without asking anyone.")
    petty_cash.step("triage", run="triage@1", outcomes={"small": "pay", "large": "refuse"})
    petty_cash.step("pay", run="pay@1")
    petty_cash.step("refuse", run="fail@1", props={"message": f"petty cash pays up to {SMALL}"})
    app.add(petty_cash)
    return app


def ledger() -> dict[str, float]:
    """The money that is set aside. It is kept in memory."""
    return {}


def _amount(ctx: Context) -> float:
    amount = ctx.props.get("amount", USUAL_AMOUNT)
    if not isinstance(amount, int | float) or amount <= 0:
        raise Reject(f"the amount must be a number above 0, not {amount!r:.60}")
    return amount


async def triage(ctx: Context) -> Outcome:
    """Sorts an expense by its amount. The outcome is "small" up to 100, and otherwise "large"."""
    return Outcome("small" if _amount(ctx) <= SMALL else "large")


async def reserve(ctx: Context) -> dict[str, Any]:
    """Sets the expense's amount aside, or 250 if it has none. Give it release@1 as its undo."""
    await asyncio.sleep(WORK)
    ctx.resources["ledger"][ctx.effect_id] = _amount(ctx)
    return {"reserved": _amount(ctx)}


async def release(ctx: Context) -> None:
    """Gives back what reserve@1 set aside."""
    await asyncio.sleep(WORK)
    ctx.resources["ledger"].pop(ctx.undoes, None)


async def pay(ctx: Context) -> dict[str, Any]:
    """Pays the amount, and sets the property "paid". It fails if the amount is not above 0."""
    await asyncio.sleep(WORK)
    return {"paid": _amount(ctx)}


async def notify(ctx: Context) -> dict[str, Any]:
    """Pretends to send a mail to the address in the property "to", and sets "notified"."""
    await asyncio.sleep(WORK)
    return {"notified": ctx.props.get("to", "manager@example.com")}


async def split(ctx: Context) -> AsyncIterator[dict[str, str]]:
    """For a topology: yields a "word" for each word of the input's "text"."""
    for word in re.findall(r"\w+", str(ctx.props.get("text", "")).lower()):
        yield {"word": word}


async def count(ctx: Context) -> dict[str, Any]:
    """For a topology: counts the inputs of each key, and passes on the "count". Set its key to "word"."""
    total = int(ctx.state.head or 0) + 1
    ctx.state.head = str(total)
    return {"word": ctx.props.get("word"), "count": total}
