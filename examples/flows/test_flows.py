"""Run with pytest and pytest-asyncio. `tardis_router` is a real router whose clock a test can move."""

import hashlib

import approvals
import checksums
import orders
import pytest
import words

from tardis_client import Client

pytestmark = pytest.mark.asyncio


async def test_an_order_is_refunded_if_no_parcel_comes_in_two_weeks(tardis_router):
    orders.ledger.clear()
    async with orders.app as app, Client("shop") as shop:
        await shop.publish("order.placed", {"order_id": 17, "item": "lamp", "amount": 40})
        await tardis_router.aio.skip("13d")
        assert (await app.get("order", 17)).steps == ["parcel"]

        await tardis_router.aio.skip("1d")
        run = await app.get("order", 17)
    assert run.status == "failed"
    assert "the parcel never came" in run.error
    assert list(orders.ledger.values()) == ["reserve lamp", "charge 40", "refund 40", "release lamp"]


async def test_an_expense_can_be_approved_after_the_reminder(tardis_router):
    async with approvals.app as app:
        key = await app.start("expense", {"amount": 120})
        await tardis_router.aio.skip("5d")
        assert [event.type for event in await tardis_router.aio.published("expense.*")] == ["expense.overdue"]

        await app.signal("expense", key, "expense.approved", {"by": "finance"})
        assert (await app.result("expense", key)).status == "done"
    [payment] = await tardis_router.aio.published("payment.requested")
    assert payment.json() == {"amount": 120, "by": "finance"}


async def test_the_manifest_lists_the_files_in_the_order_given(tardis_router, tmp_path):
    files = {str(tmp_path / f"{number}.txt"): bytes(number) for number in range(10, 0, -1)}
    for path, content in files.items():
        (tmp_path / path).write_bytes(content)
    async with checksums.app as app:
        run = await app.result("files", await app.start("files", {"paths": list(files)}))
    expected = [f"{hashlib.sha256(content).hexdigest()}  {path}" for path, content in files.items()]
    assert run.props["manifest"].splitlines() == expected


async def test_words_are_counted_across_lines(tardis_router):
    async with words.app, Client("writer") as writer:
        await writer.publish("line.written", {"line": "To be, or not"})
        await writer.publish("line.written", {"line": "to be"})
        await tardis_router.aio.wait_until_handled()
    counts = {event.key: event.json()["count"] for event in await tardis_router.aio.published("word.counted")}
    assert counts == {"to": 2, "be": 2, "or": 1, "not": 1}
