"""Numbers from publishers that write a decimal as a JSON number, as Java's and PostgreSQL's do."""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from pydantic import BaseModel, BeforeValidator, Field

from tardis_client import Reject
from tardis_client._payloads.models import parser
from tests.harness import started, until

LONG = "12345678901234567.89"


class Payment(BaseModel, strict=True):
    total: Decimal = Field(alias="Total")
    parts: frozenset[Decimal | None]
    rough: float
    raw: Any
    note: str


@dataclass
class Fee:
    fee: Decimal


NUMBERS = st.from_regex(r"-?(0|[1-9][0-9]{0,24})\.[0-9]{1,24}([eE][-+]?[0-9]{1,2})?", fullmatch=True)


@given(NUMBERS, st.text(alphabet='"\\ 1'), st.sampled_from([Payment, Payment | Fee]))
@example(LONG, '\\"', Payment)
def test_a_decimal_gets_every_digit_and_other_fields_get_the_same_number_as_ever(number, text, annotation):
    note = text + number + text
    payload = f'{{"note":{json.dumps(note)},"Total":{number},"parts":[{number}],"rough":{number},"raw":[{number}]}}'
    assert dict(parser(annotation, {})(payload)) == {
        "total": Decimal(number),
        "parts": {Decimal(number)},
        "rough": float(number),
        "raw": [float(number)],
        "note": note,
    }


def test_a_validator_that_reads_the_number_itself_gets_a_float():
    class Rounded(BaseModel):
        total: Annotated[Decimal, BeforeValidator(lambda value: round(value, 2))]

    assert parser(Rounded, {})('{"total": 1.123456789012345678}').total == Decimal("1.12")


@pytest.mark.parametrize(("payload", "cause"), [(f'{{"fee": [{LONG}]}}', "decimal_type"), (f'{{"fee": {LONG}', "EOF")])
def test_a_payload_that_does_not_fit_is_refused_for_its_own_fault(payload, cause):
    with pytest.raises(Reject, match=cause) as refusal:
        parser(Fee, {})(payload)
    assert "the number at" not in str(refusal.value)


async def test_a_handler_gets_every_digit(shared_router, clients, name):
    client, seen = clients(shared_router, name), []

    @client.on(name)
    async def take(fee: Fee):
        seen.append(fee)

    await started(client)
    shared_router.publish(name, f'{{"fee": {LONG}}}')
    await until(lambda: seen)
    assert seen == [Fee(Decimal(LONG))]
