"""Timers, batches and schedules over HTTP and from the command line, and the rights that they take."""

import hashlib
import json
from urllib.parse import quote

import pytest

from tests.harness import wait_for

ADMIN, OWN = "admin-token-of-this-test", "reports-token-of-this-test"
SETTINGS = {
    "token": ADMIN,
    "auth_admin_token": ADMIN,
    "toml": f"""
        [[auth.tokens]]
        name = "reports"
        hash = "sha256:{hashlib.sha256(OWN.encode()).hexdigest()}"
        clients = ["reports"]
        publish = ["report.*"]
    """,
}


@pytest.fixture
def router(shared_router):
    return shared_router


def test_a_timer_is_cancelled_over_http_and_by_the_command(router, name):
    timer = f"{name}/cart 17?"
    first = router.publish(name, timer=timer, delay=60)
    for key in (None, "k"):
        assert (
            router.cli("publish", name, "x", "--timer", timer, "--delay", "1h", *["--key", key] * bool(key)).returncode
            == 0
        )
    assert "took over its timer" in router.cli("trace", first["id"]).stdout
    assert timer in router.cli("delayed", "list", "--timer", f"{name}*").stdout
    path = f"/v1/timers/{quote(timer, safe='')}"
    assert router.request(path, method="DELETE", token=OWN)[0] == 403
    assert [router.call(f"{path}?key=k", method="DELETE") for _ in range(2)] == [
        {"cancelled": True},
        {"cancelled": False},
    ]
    said = [router.cli("cancel", timer).stdout for _ in range(2)]
    assert said == [f"Cancelled the timer {timer!r}.\n", f"No timer {timer!r} was waiting.\n"]


def test_a_pull_takes_a_batch_and_has_it_halved(router, name):
    def pull(**options):
        return router.pull(name, name, batch=4, batch_wait=0, **options)

    pull()
    router.call("/v1/events", [{"type": name, "payload": str(n), "key": "k"} for n in range(4)])
    leases = [event["lease"] for event in pull()]
    status, refusal = router.request(f"/v1/clients/{name}/commit", {"lease": leases[0]})
    assert (len(leases), status) == (4, 400) and "do not work in a batch" in refusal["error"]["message"]
    router.call(f"/v1/clients/{name}/nack", {"leases": leases, "split": True, "error": "a bad row"})
    half = pull(timeout="50ms")
    assert [(event["payload"], event["attempt"]) for event in half] == [("0", 1), ("1", 1)]
    assert [event["payload"] for event in pull(wait=20)] == ["0"]  # Past its timeout, it was halved again.
    (again,) = pull(wait=20, timeout=None)
    trace = router.call(f"/v1/events/{again['id']}")["deliveries"][0]
    assert [action["action"] for action in trace["actions"]] == ["batch_split"] * 2
    assert trace["attempts"][0]["error"] == "no answer within the subscription's timeout"


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"rate": "fast"}, 'text like "5/s"'),
        ({"backoff": [60, 1]}, "longer than its longest"),
        ({"batch_wait": 1}, "batch_wait needs batch"),
        ({"client": {"priority": 1}}, "priority"),
        ({"schedule": {"every": 60}}, "needs the type"),
        ({"schedule": {"every": 60, "cron": "@daily"}}, "either cron"),
    ],
)
def test_a_pull_with_a_bad_option_changes_nothing(router, name, fields, complaint):
    status, answer = router.request(f"/v1/clients/{name}/pull", {"types": [name], **fields})
    assert status == 400 and complaint in answer["error"]["message"]
    assert not router.counts(name).get("subscriptions")


def test_a_replay_passes_over_expired_events_and_says_so(router, name):
    router.pull(name, name)
    router.publish(name, expires="2001-01-01T00:00:00Z")
    wait_for(lambda: router.counts(name)["expired"])
    done = router.cli("replay", "--id", name, "--since", "1h")
    assert "Replayed 0 events" in done.stdout and "Passed over 1 event that had expired" in done.stderr
    assert "1 expired" in router.cli("status").stdout


def test_a_client_id_needs_no_right_for_its_own_schedule(start_router):
    router = start_router(**SETTINGS, delivery_heartbeat="100ms", delivery_node_timeout="500ms")
    router.pull("other", "schedule.other.secret", schedule={"every": "1h"})
    own, nightly = {"TARDIS_TOKEN": OWN}, "schedule.reports.nightly"

    def pull(pattern, **fields):
        return router.request("/v1/clients/reports/pull", {"types": [pattern], **fields}, token=OWN)

    def listed():
        return [json.loads(line) for line in router.cli("schedule", "list", "--json", env=own).stdout.splitlines()]

    assert [pull(pattern)[0] for pattern in ("schedule.other.secret", "schedule.reports.*")] == [403, 403]
    pull(nightly, schedule={"cron": "@yearly", "tz": "Europe/Berlin"})
    (before,) = listed()
    said = [router.cli("schedule", "run", "--id", "reports", "nightly", env=own).stdout for _ in range(2)]
    assert said[0].startswith("Published the tick") and said[1].startswith("Published no tick")
    (tick,) = pull(nightly)[1]["events"]
    assert tick["id"] == f"{nightly}:{json.loads(tick['payload'])['at']}"
    router.ack("reports", [tick])
    wait_for(
        lambda: "schedule" in [item["kind"] for item in router.status()["attention"] if item["client"] == "reports"]
    )
    (after,) = listed()
    assert (after["next_at"], after["last"]["state"], after["declared"]) == (before["next_at"], "acked", False)
    assert "no live node" in router.cli("schedule", "list").stdout
    assert router.cli("schedule", "remove", "--id", "other", "secret", env=own).returncode == 1
    assert router.cli("schedule", "remove", "--id", "reports", "nightly", env=own).returncode == 0
    assert listed() == [] and router.counts("reports")["subscriptions"] == []
