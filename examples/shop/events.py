"""The payloads that the shop's Python services share."""

from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

PRICES = {"teapot": Decimal("19.90"), "mug": Decimal("6.50")}


class Order(BaseModel):
    number: int
    customer: str = Field(pattern=r"^[\w.@-]{1,64}$")
    item: Literal["teapot", "mug"]


class Invoice(BaseModel):
    order: int
    customer: str
    total: Decimal
