"""A script with no asyncio, which publishes a few orders: `python phone_orders.py`."""

from events import Order

from tardis_client import SyncClient

ORDERS = [
    Order(number=1, customer="ada", item="teapot"),
    Order(number=2, customer="grace", item="mug"),
    Order(number=3, customer="ada", item="mug"),
]

with SyncClient("phone") as client:
    for order in ORDERS:
        receipt = client.publish("order.placed", order, id=f"order.placed:{order.number}", key=order.customer)
        print(f"order {order.number} {'was known already' if receipt.duplicate else 'is stored'}")
