"""The little shop that `tardis demo` runs. Each of its services shows one thing that the router does."""

import asyncio
import itertools
import logging
import random

from tardis_client import Client, Event, Retry, TardisError

log = logging.getLogger("tardis.demo")

GOODS = {"teapot": 24, "umbrella": 18, "scarf": 32, "notebook": 6}
ABOUT = {
    "shop": "publishes orders, keyed by customer; nobody takes its cart.abandoned",
    "billing": "shares the orders among three nodes, and publishes invoice.paid",
    "mailer": "keeps to a rate, so invoices pass the newsletters; order 4711 never gets its e-mail",
    "webhooks": "calls partners, each a group, so the slow one holds up no other",
    "analytics": "stores the orders in batches",
    "marketing": "has two schedules, of which one sends the newsletters",
    "warehouse": "keeps failing on one order, which blocks only that customer's key",
    "accounts": "cannot book some invoices: dead letters, which pass if you resend them",
    "storefront": "has two nodes, and each hears every price.changed: a broadcast",
    "reports": "runs only every ten minutes, so a backlog waits for it",
}

FIRST_ORDER = 4708
MISTYPED_EVERY = 500
"""The fourth order, 4711, never gets its e-mail."""
FOREIGN_EVERY = 200
UNSHELVED_EVERY = 800
UNLUCKY = "customer-13"
SHELVES = {item: shelf for shelf, item in enumerate(GOODS)}
RATES = {"EUR": 1.0}
BOOKING_ATTEMPTS = 2
PICKING_ATTEMPTS = 7
"""These back-offs add up to two minutes: time enough to find the blocked key and free it yourself."""
REVIEW_AFTER = 60
REPORT_EVERY = 600
REMIND_AFTER = 45
READERS = 60
PARTNERS = {"quick-post": 0.05, "city-bikes": 0.1, "slow-boat": 6.0}
"""How many seconds each takes to answer."""


async def run(url: str) -> None:
    """Until cancelled."""
    services = [*[_billing] * 3, _mailer, _warehouse, _accounts, *[_storefront] * 2, _webhooks, _analytics, _marketing]
    async with asyncio.TaskGroup() as tasks:
        for service in services:
            tasks.create_task(service(url).run())
        tasks.create_task(_report_now_and_then(url))
        tasks.create_task(_take_orders(url))


async def _take_orders(url: str) -> None:
    async with Client("shop", url=url) as shop:
        for number in itertools.count(1):
            try:
                await _take_order(shop, number)
            except TardisError as error:
                log.warning("the shop lost order %d: %s", number, error)
            await asyncio.sleep(random.uniform(0.05, 0.4))


async def _take_order(shop: Client, number: int) -> None:
    item, price = random.choice(list(GOODS.items()))
    customer = UNLUCKY if number % UNSHELVED_EVERY in (2, 3, 30, 90) else f"customer-{random.randint(14, 50)}"
    order = {
        "order": FIRST_ORDER + number - 1,
        "customer": customer,
        "email": f"{customer}{'.' if number % MISTYPED_EVERY == 4 else '@'}example.com",
        "item": "sundial" if number % UNSHELVED_EVERY == 2 else item,
        "price": price,
        "currency": "CHF" if number % FOREIGN_EVERY == 1 else "EUR",
    }
    about = {"order": order["order"], "email": order["email"]}
    placed = await shop.publish("order.placed", order, id=f"order.placed:{order['order']}", key=customer)
    partner = random.choice(list(PARTNERS))
    await shop.publish("webhook.wanted", {"order": order["order"]}, group=partner, expires="1m", cause=placed.id)
    if number % 3 == 1:  # The customer's next cart moves the reminder, and an order ends it.
        await shop.publish(
            "reminder.due", {"email": f"{customer}@example.com"}, key=customer, timer="reminder", delay=REMIND_AFTER
        )
    else:
        await shop.cancel("reminder", key=customer)
    if number % 10 == 1:
        await shop.publish("review.requested", about, delay=REVIEW_AFTER, cause=placed.id)
    if number % 15 == 4:
        await shop.publish("cart.abandoned", {"customer": customer, "item": item})
    if number % 20 == 5:
        await shop.publish("price.changed", {"item": item, "price": price})


def _billing(url: str) -> Client:
    billing = Client("billing", url=url, concurrency=2)

    @billing.on("order.placed")
    async def charge(event: Event) -> None:
        order = event.json()
        await asyncio.sleep(random.uniform(0.2, 0.8))
        invoice = {name: order[name] for name in ("order", "email", "currency")} | {"amount": order["price"]}
        await billing.publish("invoice.paid", invoice, id=f"invoice.paid:{order['order']}", key=event.key)

    return billing


def _mailer(url: str) -> Client:
    mailer = Client("mailer", url=url, rate="6/s")

    @mailer.on("newsletter.due")
    async def send_newsletter(event: Event) -> None:
        await asyncio.sleep(random.uniform(0.05, 0.2))

    @mailer.on("invoice.*", "review.requested", "reminder.due", priority=10, max_attempts=3)
    async def send_mail(event: Event) -> None:
        await asyncio.sleep(random.uniform(0.05, 0.2))
        if "@" not in (address := event.json()["email"]):
            raise ValueError(f"{address!r} is not an e-mail address")
        if event.attempt == 1 and event.seq % 5 == 4:
            raise Retry("the mail server is busy", after=2)

    return mailer


def _warehouse(url: str) -> Client:
    warehouse = Client("warehouse", url=url)

    @warehouse.on("order.placed")
    async def pick(event: Event) -> None:
        item = event.json()["item"]
        await asyncio.sleep(random.uniform(0.05, 0.3))
        if item not in SHELVES and event.attempt <= PICKING_ATTEMPTS:
            raise LookupError(f"no shelf holds a {item}")
        event.emit("parcel.shipped", {"order": event.json()["order"]})

    return warehouse


def _accounts(url: str) -> Client:
    accounts = Client("accounts", url=url)

    @accounts.on("invoice.paid", max_attempts=BOOKING_ATTEMPTS)
    async def book(event: Event) -> None:
        # Attempts go on counting after a resend, which here stands for someone having added the missing rate.
        rates = RATES if event.attempt <= BOOKING_ATTEMPTS else RATES | {"CHF": 1.05}
        invoice = event.json()
        log.debug("booked %.2f EUR", invoice["amount"] * rates[invoice["currency"]])

    return accounts


def _storefront(url: str) -> Client:
    storefront, prices = Client("storefront", url=url), dict(GOODS)

    @storefront.on("price.changed", broadcast=True)
    async def refresh(event: Event) -> None:
        change = event.json()
        prices[change["item"]] = change["price"]
        await storefront.publish("page.refreshed", {"item": change["item"]})

    return storefront


def _webhooks(url: str) -> Client:
    webhooks = Client("webhooks", url=url)

    @webhooks.on("webhook.wanted", max_per_group=3, timeout="10s", backoff=("1m", "6h"))
    async def call(event: Event) -> None:
        await asyncio.sleep(PARTNERS.get(event.group or "", 0))

    return webhooks


def _analytics(url: str) -> Client:
    analytics = Client("analytics", url=url)

    @analytics.on("order.placed", batch=25, batch_wait="10s")
    async def store(events: list[Event]) -> None:
        log.debug("stored %d orders", len(events))

    return analytics


def _marketing(url: str) -> Client:
    marketing = Client("marketing", url=url)

    @marketing.every("30s", name="newsletter")
    async def send_newsletters(event: Event) -> None:
        for reader in range(READERS):
            event.emit("newsletter.due", {"reader": reader}, expires="25s")

    @marketing.cron("0 2 * * *", name="nightly", tz="Europe/Berlin")
    async def tidy_up(event: Event) -> None:
        await asyncio.sleep(2)

    return marketing


async def _report_now_and_then(url: str) -> None:
    async def count(event: Event) -> None:
        log.debug("counted %s", event.id)

    for stay in itertools.chain([0], itertools.repeat(5)):  # The first run only subscribes.
        reports = Client("reports", url=url)
        reports.on("invoice.paid", "parcel.shipped", "page.refreshed")(count)
        async with reports:
            await reports.ready()
            await asyncio.sleep(stay)
        await asyncio.sleep(REPORT_EVERY)
