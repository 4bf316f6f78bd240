"""The status, the tail, metrics and logs."""

import json
import re
import urllib.request
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from tardis.operations.metrics import MAX_LABELS, OTHERS
from tests.harness import collect, settled, wait_for
from tests.operations.service import PATIENT, Service, ids

SETTINGS = PATIENT
ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "examples/prometheus/alerts.yml"


def get(router, path):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(router.url + path, timeout=30)


def metrics(router):
    """name -> client id, or None -> value"""
    with get(router, "/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return {f.samples[0].name: {s.labels.get("client"): s.value for s in f.samples} for f in families if f.samples}


def messages(response):
    return (json.loads(line[5:]) for line in response if line.startswith(b"data:"))


def test_the_tail_shows_matching_events_as_published_and_takes_nothing(service, shared_router):
    with get(shared_router, f"/v1/tail?types={service.name}.a*") as response:
        stream = messages(response)
        assert next(stream) == {"events": [], "missed": False}
        wanted = [service.publish("a", "line\nbreak\u2028"), service.publish("b"), service.publish("ab", delay=3600)]
        seen = []
        while len(seen) < 2:
            seen += next(stream)["events"]
    assert (ids(seen), seen[0]["payload"]) == (wanted[::2], "line\nbreak\u2028")
    assert service.counts()["pending"] == 3


def test_a_tail_that_leaves_events_out_says_so(service, shared_router):
    with get(shared_router, f"/v1/tail?types={service.pattern}&newest=2") as response:
        stream = messages(response)
        next(stream)
        published, message = service.publish_many(5), next(stream)
    assert (ids(message["events"]), message["missed"]) == (published[-2:], True)


def test_attention_comes_with_the_trouble_and_goes_with_it(service, shared_router, name):
    def kinds():
        items = shared_router.status()["attention"]
        return [item["kind"] for item in items if name in (item.get("client"), item.get("type"))]

    assert kinds() == []
    service.bury()
    service.publish_many(2, key="k")
    service.fail(service.take(1))
    service.post("pause")
    shared_router.publish(name)
    assert kinds() == ["dead", "blocked_key", "failing", "paused", "untaken"]
    for action in ("dead/discard", "pending/discard", "resume"):
        service.post(action)
    shared_router.pull(name, name, since="now")
    assert kinds() == []


def test_metrics_tell_each_ids_counts_and_the_age_of_what_is_due(service, shared_router):
    service.bury()
    service.publish(delay=3600)
    service.publish_many(3, key="k", publisher='odd "name" \\')
    service.ack(service.take(1))
    service.fail(service.take(1))
    found = wait_for(lambda: (m := metrics(shared_router))["tardis_oldest_pending_seconds"][service.name] and m)
    expected = {"acked_total": 1, "failed_attempts_total": 2, "pending": 3, "delayed": 1, "backing_off": 1}
    expected |= {"blocked_keys": 1, "dead": 1, "nodes": 1, "in_flight": 0}
    assert {name: found[f"tardis_{name}"][service.name] for name in expected} == expected
    assert found["tardis_published_total"]['odd "name" \\'] == 3


def test_past_the_limit_client_ids_share_one_label(start_router):
    router = start_router(storage_event_files=False)
    router.call("/v1/events", [{"type": f"t{n}", "payload": "", "publisher": f"p{n}"} for n in range(MAX_LABELS + 50)])
    found = metrics(router)
    assert max(map(len, found.values())) == MAX_LABELS + 1
    assert found["tardis_published_total"][OTHERS] == 50


def test_the_alert_rules_and_the_manual_name_the_metrics_that_exist(service, shared_router):
    shared_router.pull("reports", "schedule.reports.nightly", schedule={"cron": "@daily"})
    served = {name for name in metrics(shared_router) if name.startswith("tardis_")}
    in_alerts = set(re.findall(r"\btardis_\w+", ALERTS.read_text()))
    assert in_alerts
    assert in_alerts <= served
    assert set(re.findall(r"`(tardis_\w+)`", (ROOT / "docs/reference/operations.md").read_text())) == served


async def test_normal_running_logs_nothing(router, clients):
    before = router.log
    node = clients(router, "billing")
    await collect(node, "order.*")
    for number in range(20):
        await node.publish("order.placed", str(number), key="k")
    await settled(router, "billing")
    await node.close()
    service = Service(router, "mail")
    event_id = service.bury()
    router.call(f"/v1/events/{event_id}")
    assert router.request("/v1/nothing")[0] == 404
    metrics(router)
    assert router.log == before


def test_what_operators_do_is_logged_one_json_object_a_line(start_router):
    router = start_router(log_format="json")
    service = Service(router, 'bill"ing')
    service.bury()
    service.post("dead/discard", dry_run=True)
    for action in ("dead/discard", "pause", "remove"):
        service.post(action)
    router.stop()
    entries = [json.loads(line) for line in router.log.splitlines()]
    assert all(entry.keys() == {"time", "level", "logger", "message"} for entry in entries)
    assert [entry["message"] for entry in entries if entry["logger"] == "tardis.operator"] == [
        "dead letters of 'bill\"ing' discarded: 1",
        "'bill\"ing' is now paused for ['*']",
        "the client id 'bill\"ing' was removed",
    ]
