"""A worker whose processes share the orders: `tardis worker billing:client --processes 2`."""

import os

from events import PRICES, Invoice, Order

from tardis_client import Client

client = Client("billing")


@client.on("order.placed", max_attempts=5)
async def bill(order: Order) -> None:
    invoice = Invoice(order=order.number, customer=order.customer, total=PRICES[order.item])
    # After a crash this handler may run again. The id keeps that from making a second invoice.
    await client.publish("invoice.issued", invoice, id=f"invoice.issued:{order.number}", key=order.customer)
    print(f"process {os.getpid()} billed order {order.number}")
