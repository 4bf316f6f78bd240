"""A saga: reserve, charge, and wait for the parcel. If a step fails, those before it are undone, last first."""

import asyncio
import secrets
from pathlib import Path

from tardis_client import Client, Reject
from tardis_client.flows import App, Context

CARD_LIMIT = 500

app = App("orders")
app.add(Path(__file__).with_name("order.toml"))

# In place of a warehouse and a bank. As with their idempotency keys, an effect id that comes twice counts once.
ledger: dict[str, str] = {}


@app.step("reserve@1", undo="release@1")
async def reserve(ctx: Context) -> None:
    ledger.setdefault(ctx.effect_id, f"reserve {ctx.props['item']}")


@app.step("release@1")
async def release(ctx: Context) -> None:
    ledger.setdefault(ctx.effect_id, f"release {ctx.props['item']}")


@app.step("charge@1", undo="refund@1")
async def charge(ctx: Context) -> dict[str, str]:
    if ctx.props["amount"] > CARD_LIMIT:
        raise Reject("the card was declined")  # Any other exception would be tried again.
    ledger.setdefault(ctx.effect_id, f"charge {ctx.props['amount']}")
    return {"charge_id": ctx.effect_id}


@app.step("refund@1")
async def refund(ctx: Context) -> None:
    ledger.setdefault(ctx.effect_id, f"refund {ctx.props['amount']}")


async def main() -> None:
    async with app, Client("shop") as shop:
        await app.ready()
        for item, amount in (("lamp", 40), ("piano", 9000)):
            order_id = await app.start("order", {"item": item, "amount": amount}, key=secrets.token_hex(4))
            await shop.publish("parcel.delivered", {"order_id": order_id})
            run = await app.result("order", order_id, timeout=30)
            print(f"order {order_id}, a {item}: {run.status}", run.error or "")
    print("ledger:", ", ".join(ledger.values()))


if __name__ == "__main__":
    asyncio.run(main())
