"""`manage.py tardis_worker` finds this module, and `manage.py tardis_relay` sends what it publishes."""

from django.db import transaction
from events import Order

from tardis_client import SyncClient
from tardis_client.django import publish
from warehouse.models import Parcel

warehouse = SyncClient("warehouse")


@warehouse.on("order.placed")
@transaction.atomic
def pack(order: Order) -> None:
    # The parcel and its event are stored together. So an order that comes twice is packed and announced once.
    _, is_new = Parcel.objects.get_or_create(order=order.number, defaults={"item": order.item})
    if is_new:
        publish("parcel.packed", {"order": order.number, "customer": order.customer}, key=order.customer)
        print(f"packed order {order.number}")
