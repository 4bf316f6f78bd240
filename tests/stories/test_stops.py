"""What a stop says, where the plain case does not hold."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.operations.service import PATIENT, Service

SETTINGS = PATIENT | {"storage_event_files": False}


@pytest.fixture
def service(router, name):
    return Service(router, name)


@pytest.mark.parametrize(("action", "words"), [("discard", "is finished"), ("dead", "is a dead letter")])
def test_a_key_that_a_running_handler_holds_names_its_node(service, action, words):
    first, second, third = service.publish_many(3, key="k")
    service.take(1)
    service.post(f"pending/{action}", ids=[first])
    message = f"Its key 'k' is blocked until the node 'http' stops running an earlier event, which {words} already."
    assert [service.delivery(each)["stop"] for each in (second, third)] == [
        {"reason": "blocked", "message": message}
    ] * 2
    assert "which is no longer pending but still runs on http" in service.router.cli("trace", second).stdout


def test_the_end_of_a_long_line_names_its_first_event_or_none(service):
    first, *_, last = service.publish_many(1200, key="k")
    assert service.delivery(last)["stop"] == {
        "reason": "blocked",
        "message": "Its key 'k' is blocked by over 1,000 earlier events.",
    }
    taken = service.take(1)
    assert service.delivery(last)["stop"]["first"]["id"] == first
    service.fail(taken)
    assert service.delivery(last)["stop"]["message"].endswith(f"{first!r}, which keeps failing.")


def test_nodes_that_hold_nothing_are_not_called_busy(service):
    first = service.publish()
    assert service.delivery(first)["stop"]["message"] == "No node has asked for it yet."
    service.take(1)
    assert service.delivery(service.publish())["stop"]["message"] == "The nodes are busy with earlier events."


def test_a_state_and_its_stop_are_of_one_moment(service):
    event_id = service.publish()
    service.router.call("/v1/events", [{"type": "noise", "payload": "x" * 600_000}] * 5)
    with ThreadPoolExecutor(1) as pool:
        changes = [pool.submit(service.post, each, types=[service.pattern]) for each in ("pause", "resume") * 40]
        while not changes[-1].done():
            delivery = service.delivery(event_id)
            assert delivery["stop"].get("pattern") == (service.pattern if delivery["state"] == "paused" else None)
