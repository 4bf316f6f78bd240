"""The guides whose code needs another party: Sentry, a provider or a customer. Each is a server or a client here."""

import gzip
import json
import re
import sys
import urllib.error
import urllib.request
from datetime import UTC, datetime

from standardwebhooks import Webhook

from tests.guides import blocks
from tests.harness import TARDIS, wait_for
from tests.receiver import Receiver

SECRET = f"whsec_{'A' * 32}"


def save(page, folder):
    for block in blocks(f"docs/guides/{page}", "python"):
        block.run(folder, port=0)


def test_sentry_gets_each_error_once_with_its_own_scope(router, spawn, tmp_path):
    save("sentry.md", tmp_path)
    with Receiver() as sentry:
        env = {"TARDIS_URL": router.url, "SENTRY_DSN": sentry.url.replace("//", "//key@") + "/1", "no_proxy": "*"}
        worker = spawn([*TARDIS, "worker", "billing:client"], env)
        ids = {user: router.publish("invoice.due", text, key=user)["id"] for user, text in [("a", "0"), ("b", "x")]}
        router.call("/v1/events", [{"type": "invoice.due", "payload": text} for text in ("later", "5")])
        wait_for(lambda: router.counts("billing").get("failed", 0) >= 5 and router.counts("billing")["acked"])
        assert worker.stop() == 0
    bodies = [gzip.decompress(request.body) for request in sentry.requests]
    reports = [item for body in bodies for item in map(json.loads, body.splitlines()) if "exception" in item]
    found = [(r["user"]["id"], r["exception"]["values"][-1]["type"], r["tags"]["tardis.event"]) for r in reports]
    assert set(found) == {("a", "ZeroDivisionError", ids["a"]), ("b", "ValueError", ids["b"])}
    assert len(found) == router.counts("billing")["failed"] - 1


def test_a_providers_webhook_counts_once_however_late_and_different_its_repeats(start_router, spawn, tmp_path):
    router = start_router(delivery_dedup_window="2s")
    save("receive-webhooks.md", tmp_path)
    env = {"TARDIS_URL": router.url, "BANK_SECRET": SECRET}
    server = spawn([sys.executable, "-m", "uvicorn", "inbox:app", "--port", "0"], env)
    spawn([*TARDIS, "worker", "inbox:inbox"], env)
    url, tries = wait_for(lambda: re.search(r"http://[\d.:]+", server.stderr))[0], iter(range(10**6))

    def deliver(name, secret=SECRET):
        body, now = json.dumps({"try": next(tries), "data": {"payment": name}}), datetime.now(UTC)
        headers = {"webhook-id": name, "webhook-timestamp": str(int(now.timestamp()))}
        headers["webhook-signature"] = Webhook(secret).sign(name, now, body)
        request = urllib.request.Request(f"{url}/webhooks/bank", body.encode(), headers)
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).status
        except urllib.error.HTTPError as error:
            return error.code

    def stored(event_type):
        return [event["payload"] for event in router.call(f"/v1/events?type={event_type}")["events"]]

    assert [deliver("p1"), deliver("p1"), deliver("forged", f"whsec_{'B' * 32}")] == [204, 204, 401]
    wait_for(lambda: deliver("p1") == 204 and len(stored("bank.webhook")) > 1)
    deliver("p2")
    wait_for(lambda: router.counts("inbox")["acked"] == len(stored("bank.webhook")))
    assert sorted(json.loads(body)["data"]["payment"] for body in stored("payment.received")) == ["p1", "p2"]
    assert set(stored("payment.received")) <= set(stored("bank.webhook"))


def test_customers_get_signed_webhooks_and_none_at_a_private_address(router, spawn, tmp_path):
    save("send-webhooks.md", tmp_path)
    with Receiver(lambda request: {"/gone": 410, "/busy": 500}.get(request.path, 200)) as customers:
        (tmp_path / "customers.py").write_text(f"def endpoint_of(name): return '{customers.url}/' + name, {SECRET!r}")
        router.publish("webhook.wanted", "{}", group="private")
        worker = spawn([*TARDIS, "worker", "hooks:hooks"], {"TARDIS_URL": router.url})
        wait_for(lambda: "127.0.0.1 is not a public address" in worker.stderr)
        assert (worker.stop(), customers.requests) == (0, [])

        code = tmp_path / "hooks.py"
        code.write_text(code.read_text().replace(".is_global", ".is_loopback"))
        for name in ("acme", "gone", "busy"):
            router.publish("webhook.wanted", {"for": f"{name} \u20ac"}, group=name, id=f"{name} Zo\xeb")
        spawn([*TARDIS, "worker", "hooks:hooks"], {"TARDIS_URL": router.url})
        wait_for(lambda: [router.counts("hooks")[name] for name in ("acked", "dead", "failed")] == [1, 1, 3])
    assert {each.path: Webhook(SECRET).verify(each.body, each.headers)["for"] for each in customers.requests} == {
        f"/{name}": f"{name} \u20ac" for name in ("acme", "gone", "busy")
    }
