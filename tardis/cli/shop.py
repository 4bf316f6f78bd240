"""The little shop that `tardis demo` runs."""

import asyncio
import itertools
import logging
import random

from tardis_client import Client, Event, Retry, TardisError

log = logging.getLogger("tardis.demo")

GOODS = {"teapot": 24, "umbrella": 18, "scarf": 32, "notebook": 6}
ABOUT = {
    "shop": "publishes order.placed a few times a second",
    "billing": "shares the orders among three nodes, and publishes invoice.paid",
    "mailer": "fails now and then, so its events come back after a delay",
}


async def run(url: str) -> None:
    """Until cancelled."""
    async with asyncio.TaskGroup() as tasks:
        for client in [*(_billing(url) for _ in range(3)), _mailer(url)]:
            tasks.create_task(client.run())
        tasks.create_task(_take_orders(url))


async def _take_orders(url: str) -> None:
    async with Client("shop", url=url) as shop:
        for number in itertools.count(1):
            item, price = random.choice(list(GOODS.items()))
            customer = f"customer-{random.randint(1, 40)}"
            order = {"order": number, "customer": customer, "item": item, "price": price}
            try:
                await shop.publish("order.placed", order, id=f"order.placed:{number}", key=customer)
            except TardisError as error:
                log.warning("the shop lost order %d: %s", number, error)
            await asyncio.sleep(random.uniform(0.05, 0.4))


def _billing(url: str) -> Client:
    billing = Client("billing", url=url, concurrency=2)

    @billing.on("order.placed")
    async def charge(event: Event) -> None:
        order = event.json()
        await asyncio.sleep(random.uniform(0.2, 0.8))
        invoice = {"order": order["order"], "amount": order["price"]}
        await billing.publish("invoice.paid", invoice, id=f"invoice.paid:{order['order']}", key=event.key)

    return billing


def _mailer(url: str) -> Client:
    mailer = Client("mailer", url=url)

    @mailer.on("invoice.*")
    async def send_receipt(event: Event) -> None:
        await asyncio.sleep(random.uniform(0.05, 0.2))
        if random.random() < 0.3:
            raise Retry("the mail server is busy")

    return mailer
