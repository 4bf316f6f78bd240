"""Publishing and consuming with nothing but HTTP."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import wait_for

NONE = {"unknown": [], "stale": []}


@pytest.fixture
def router(shared_router):
    return shared_router


@pytest.fixture
def hasty(start_router):
    """A router whose leases run out within a test."""
    return start_router(delivery_ack_timeout="3s", delivery_retry_first="10ms")


def settle(router, name, how, events, **fields):
    return router.call(f"/v1/clients/{name}/{how}", {"leases": [event["lease"] for event in events], **fields})


def refused(router, path, body):
    status, answer = router.request(path, body)
    assert set(answer["error"]) == {"code", "message"}
    return status, answer["error"]["code"]


def test_curl_alone_can_publish_pull_and_ack(router, name):
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")

    def curl(path, body):
        command = ["curl", "-q", "--noproxy", "*", "-fsS", router.url + path, "-d", body]
        return json.loads(subprocess.check_output(command, timeout=60))

    receipt = curl("/v1/events", f'{{"type": "{name}", "payload": {{"note": "a+b & 100%"}}}}')
    [event] = curl(f"/v1/clients/{name}/pull", f'{{"types": ["{name}"], "wait": 20}}')["events"]
    assert (event["id"], event["payload"]) == (receipt["id"], '{"note":"a+b & 100%"}')
    assert curl(f"/v1/clients/{name}/ack", json.dumps({"leases": [event["lease"]]})) == NONE
    assert (router.counts(name)["acked"], router.counts(name)["pending"]) == (1, 0)


def test_a_pull_gives_one_event_with_every_field(router, name):
    assert router.pull(name, name) == []
    receipt = router.publish(name, "text", id=name, key="k", headers={"a": "b"}, publisher="shop")
    router.publish(name, "second")
    answer = router.call(f"/v1/clients/{name}/pull", {"types": [name]})
    [event] = answer["events"]
    assert receipt == {"id": name, "seq": event["seq"], "duplicate": False, "subscribers": [name]}
    assert answer["lease_seconds"] == 30
    assert event.pop("lease")
    assert datetime.fromisoformat(event.pop("published_at")).utcoffset() == timedelta(0)
    fields = {"payload": "text", "key": "k", "headers": {"a": "b"}, "publisher": "shop", "attempt": 1}
    assert event == {"id": name, "seq": receipt["seq"], "type": name, **fields}


@pytest.mark.parametrize(
    "text", ["12345678901234567890123", "1.10", "1e400", "-0", '{"a":[0.12345678901234567890123,1E-2]}', "null", "true"]
)
def test_a_payload_that_is_not_a_string_is_its_json_text_with_every_number_intact(router, name, text):
    router.call("/v1/events", f'{{"type": "{name}", "payload": {text}}}'.encode())
    assert router.pull(name, name, wait=20)[0]["payload"] == text


def test_a_string_payload_comes_back_exactly(router, name):
    texts = ["", " 1.0 ", '{ "a": 1 }', "a\r\n\x00", "\u2028\u0085\ufeff", "é e\u0301 😀", "\\u0041", "../../x"]
    router.pull(name, name)
    router.call("/v1/events", [{"type": name, "payload": text} for text in texts])
    assert [event["payload"] for event in router.pull(name, name, max=100)] == texts


@pytest.mark.parametrize(
    ("bad", "refusal"),
    [
        ({"type": "", "payload": ""}, (400, "invalid")),
        ({"type": "a"}, (400, "invalid")),
        ({"type": "a", "payload": "", "dealy": 1}, (400, "invalid")),
        ({"type": "a", "payload": float("nan")}, (400, "invalid")),
        ({"type": "a", "payload": "\ud800"}, (400, "invalid")),
        ({"type": "a", "payload": "x" * (2**20 + 1)}, (413, "too_large")),
        ({"type": "a", "payload": "other", "id": "twice"}, (409, "id_conflict")),
    ],
)
def test_an_array_with_one_bad_event_stores_nothing(router, bad, refusal):
    before = router.status()["totals"]["published"]
    assert refused(router, "/v1/events", [{"type": "a", "payload": "", "id": "twice"}, bad]) == refusal
    assert router.status()["totals"]["published"] == before


def test_an_array_gets_a_receipt_for_each_event(router, name):
    chosen = {"type": name, "payload": "", "id": name}
    first, plain, again = router.call("/v1/events", [chosen, {"type": name, "payload": ""}, chosen])
    assert (plain["seq"], again) == (first["seq"] + 1, first | {"duplicate": True})


def test_a_waiting_pull_is_a_node_and_is_woken_by_an_event(router, name):
    with ThreadPoolExecutor() as pool:
        pull = pool.submit(router.pull, name, name, wait=25, node="cron-1", since="now")
        [node] = wait_for(lambda: router.counts(name).get("node_list"))
        assert (node["name"], pull.done()) == ("cron-1", False)
        receipt = router.publish(name)
        assert [event["id"] for event in pull.result()] == [receipt["id"]]


@pytest.mark.parametrize("fields", [{"types": []}, {"wait": 26}, {"max": 0}, {"since": "today"}, {"max_attempts": 0}])
def test_a_bad_pull_is_refused_and_subscribes_to_nothing(router, name, fields):
    assert refused(router, f"/v1/clients/{name}/pull", {"types": [name]} | fields) == (400, "invalid")
    assert router.counts(name) == {}


def test_an_event_comes_once_however_many_patterns_match(router, name):
    router.pull(name, f"{name}.*", f"{name}.paid")
    assert router.publish(f"{name}.paid")["subscribers"] == [name]
    assert len(router.pull(name, f"{name}.*", f"{name}.paid", f"{name}*", max=10)) == 1
    assert router.counts(name)["pending"] == 1


def test_a_lease_is_acked_once_and_only_by_its_own_id(router, name):
    router.publish(name)
    [event], [other] = router.pull(name, name, wait=20), router.pull(f"{name}-other", name, wait=20)
    assert router.ack(name, [other, {"lease": "nonsense"}])["unknown"] == [other["lease"], "nonsense"]
    assert router.ack(name, [event]) == NONE
    assert router.ack(name, [event])["unknown"] == [event["lease"]]
    assert (router.counts(name)["acked"], router.counts(f"{name}-other")["pending"]) == (1, 1)


def test_a_nack_may_set_the_delay_or_reject(router, name):
    router.pull(name, name)
    router.call("/v1/events", [{"type": name, "payload": how} for how in ("soon", "later", "never")])
    soon, later, never = router.pull(name, name, max=3)
    assert settle(router, name, "nack", [later], delay=3600) == NONE
    assert settle(router, name, "nack", [never], reject=True, error="no such user") == NONE
    assert settle(router, name, "nack", [soon], delay=0) == NONE
    [again] = router.pull(name, name, max=3, wait=20)
    assert (again["id"], again["attempt"]) == (soon["id"], 2)
    assert again["lease"] != soon["lease"]
    assert (router.counts(name)["pending"], router.counts(name)["dead"]) == (2, 1)


def test_max_attempts_counts_the_first_try(router, name):
    router.publish(name)
    for _ in range(2):
        settle(router, name, "nack", router.pull(name, name, wait=20, max_attempts=2), delay=0)
    assert [router.counts(name)[key] for key in ("delivered", "pending", "dead")] == [2, 0, 1]


def test_a_delayed_event_is_pending_but_not_handed_out_before_its_time(router, name):
    router.pull(name, name)
    router.publish(name, "tomorrow", delay=86400)
    router.publish(name, "soon", delay=0.3)
    [event] = router.pull(name, name, wait=20, max=2)
    assert datetime.now(UTC) - datetime.fromisoformat(event["published_at"]) >= timedelta(seconds=0.299)
    assert (event["payload"], router.counts(name)["pending"]) == ("soon", 2)


def test_an_extended_lease_outlasts_one_that_is_left_alone(hasty, name):
    hasty.pull(name, name)
    hasty.call("/v1/events", [{"type": name, "payload": ""}] * 2)
    kept, left = hasty.pull(name, name, max=2)

    def extend_and_pull():
        assert settle(hasty, name, "extend", [kept]) == NONE
        return hasty.pull(name, name, max=2)

    for attempt in (2, 3):
        assert [(event["id"], event["attempt"]) for event in wait_for(extend_and_pull)] == [(left["id"], attempt)]


def test_a_late_ack_finishes_the_event_but_a_late_nack_or_extension_is_ignored(hasty, name):
    hasty.publish(name)
    [late] = hasty.pull(name, name, wait=20)
    wait_for(lambda: hasty.counts(name)["in_flight"] == 0)
    stale = {"unknown": [], "stale": [late["lease"]]}
    assert settle(hasty, name, "extend", [late]) == stale
    assert settle(hasty, name, "nack", [late], reject=True) == stale
    assert hasty.ack(name, [late]) == NONE
    assert [hasty.counts(name)[key] for key in ("acked", "pending", "dead")] == [1, 0, 0]
    assert hasty.pull(name, name) == []
