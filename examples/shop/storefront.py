"""A FastAPI app that publishes orders: `uvicorn storefront:app --port 8001`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from events import Order
from fastapi import FastAPI, HTTPException

from tardis_client import Client, TardisError

client = Client("storefront")


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with client:
        yield


app = FastAPI(title="Shop", lifespan=lifespan)


@app.post("/orders", status_code=202)
async def place(order: Order) -> dict[str, str | bool]:
    # The id makes a second click harmless. The key keeps one customer's orders in order.
    try:
        receipt = await client.publish("order.placed", order, id=f"order.placed:{order.number}", key=order.customer)
    except TardisError as error:
        if error.code == "id_conflict":
            raise HTTPException(409, "Another order has this number.") from error
        raise HTTPException(503, "Please send the order again.") from error
    return {"event": receipt.id, "duplicate": receipt.duplicate}
