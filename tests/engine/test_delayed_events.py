"""A delayed event is the router's until it is due, and a cancel withdraws it for everyone."""

import json

import pytest

from tardis.web.access import token_hash
from tardis_client import SyncClient
from tests.faults.rig import FaultyRouter
from tests.harness import collect, started, until, wait_for

RIGHTS = {
    "admin": "admin = true",
    "viewer": "view = true",
    "reminders": 'clients = ["*"]\nsubscribe = ["*"]\npublish = ["*.reminder"]',
    "stranger": 'clients = ["*"]\nsubscribe = ["*"]\npublish = ["other"]',
}
SETTINGS = {
    "token": "admin",
    "toml": "".join(f'[[auth.tokens]]\nname = "{n}"\nhash = "{token_hash(n)}"\n{r}\n' for n, r in RIGHTS.items()),
}
HOUR, DAY = 3600, 86400
WEEK = 7 * DAY


class SkippingRouter(FaultyRouter):
    """A router whose wall clock the test moves."""

    def __init__(self, folder, **settings):
        super().__init__(folder, **settings)
        self._ahead = 0
        self.skip(0)

    def skip(self, seconds):
        self._ahead += seconds
        self.set_fault(clock=self._ahead)


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    router = SkippingRouter(tmp_path_factory.mktemp("router"), **SETTINGS).start()
    yield router
    router.kill()
    assert "Traceback" not in router.log, router.log


def payloads(events):
    return [event["payload"] for event in events]


def drain(router, client, *types, **options):
    """Handles all that the id has, or catches up on."""
    events = router.pull(client, *types, max=100, **options)
    router.ack(client, events)
    return payloads(events)


def cancel_in_a_commit(router, client, seq, token="admin"):
    router.pull(client, f"{client}.job", since="now")
    router.publish(f"{client}.job")
    lease = router.pull(client, f"{client}.job", wait=20)[0]["lease"]
    return router.request(f"/v1/clients/{client}/commit", {"lease": lease, "cancel": [seq]}, token=token)


def test_a_subscriber_that_ships_eleven_minutes_late_gets_next_weeks_reminder(tardis_router):
    with SyncClient("shop") as shop:
        shop.publish("reminder.due", "cart-7", delay=WEEK)
    tardis_router.skip("11m")
    mail, got = SyncClient("mail"), []
    mail.on("reminder.due")(lambda event: got.append(event.payload))
    with mail:
        mail.ready()
        tardis_router.skip("7d")
    assert got == ["cart-7"]


@pytest.mark.parametrize("since", ["now", "earliest", None])
def test_a_late_subscription_lists_a_delayed_event_and_gets_it_once_whatever_it_reaches_back_to(router, name, since):
    receipt = router.publish(name, "later", delay=HOUR)
    assert router.pull(name, name, **{"since": since} if since else {}) == []
    [listed] = router.call(f"/v1/clients/{name}/pending")["events"]
    assert (listed["id"], listed["state"], router.counts(name)["delayed"]) == (receipt["id"], "delayed", 1)
    router.skip(HOUR)
    assert drain(router, name, name, wait=20) == ["later"]
    assert drain(router, name, f"{name}*", since="earliest") == []
    [delivery] = router.call(f"/v1/events/{receipt['id']}")["deliveries"]
    assert (delivery["state"], [action["action"] for action in delivery["actions"]]) == ("acked", ["due"])


def test_clean_up_keeps_an_event_with_no_subscriber_and_its_age_counts_from_when_it_came_due(tmp_path, request):
    router = SkippingRouter(tmp_path).start()
    request.addfinalizer(router.kill)
    router.publish("reminder", "kept", delay=WEEK)
    for days in (3, 4):
        written = router.call(f"/v1/events/{router.publish('noise', 'x' * 5000)['id']}")["published_at"]
        router.kill()  # A start begins a segment, so the one before can go.
        router.skip(days * DAY)
        router.start().publish("noise")
        wait_for(lambda: (router.status()["disk"]["history_from"] or "") >= written)  # noqa: B023
    assert router.status()["delayed"]["count"] == 0
    assert drain(router, "mail", "reminder", wait=20) == ["kept"]
    router.skip(11 * 60)
    assert drain(router, "too.late", "reminder") == []


async def test_a_cancel_withdraws_an_event_from_everyone_and_no_other_event(router, clients, name):
    reminder = f"{name}.reminder"
    heard = await collect(clients(router, f"{name}.listener", token="admin"), reminder, broadcast=True)
    for client in ("present", "early"):
        router.pull(f"{name}.{client}", reminder)
    cancelled, _ = (router.publish(reminder, payload, delay=HOUR, key="k") for payload in ("cancelled", "spared"))
    router.call(f"/v1/clients/{name}.early/pending/retry", {"ids": [cancelled["id"]]})
    assert cancel_in_a_commit(router, name, cancelled["seq"])[1]["cancelled"] == [cancelled["seq"]]
    router.pull(f"{name}.future", reminder)

    router.skip(HOUR)
    await until(lambda: heard)
    for client in ("present", "early", "future", "catch-up"):
        assert drain(router, f"{name}.{client}", reminder, since="earliest", wait=20) == ["spared"]
    assert router.call(f"/v1/clients/{name}.present/replay", {})["count"] == 1
    assert [event.payload for event in heard] == ["spared"]
    assert router.call(f"/v1/events/{cancelled['id']}")["cancelled_at"]


def test_a_cancel_holds_with_no_subscriber_at_all(router, name):
    receipt = router.publish(name, delay=HOUR, publisher=name)
    assert cancel_in_a_commit(router, name, receipt["seq"])[1]["cancelled"] == [receipt["seq"]]
    router.publish(name, "spared", delay=HOUR)
    router.skip(HOUR)
    assert drain(router, f"{name}.late", name, since="earliest", wait=20) == ["spared"]
    assert "cancelled" in router.call(f"/v1/events/{receipt['id']}")["note"]


async def test_a_broadcast_goes_to_the_nodes_that_are_connected_when_it_is_due(router, clients, name):
    router.publish(name, "later", delay=HOUR)
    late = clients(router, name, token="admin")
    heard = await collect(late, name, broadcast=True)
    router.skip(HOUR)
    await until(lambda: heard)
    assert heard[0].payload == "later"


@pytest.mark.parametrize(("token", "status"), [("reminders", 200), ("admin", 200), ("stranger", 403), ("viewer", 403)])
def test_cancelling_takes_the_right_to_publish_the_type_and_anyone_else_is_refused(router, name, token, status):
    reminder = f"{name}.reminder"
    first, second, _ = (router.publish(reminder, delay=WEEK, publisher="another") for _ in range(3))
    assert cancel_in_a_commit(router, name, first["seq"], token)[0] == status
    assert router.request("/v1/delayed/cancel", {"ids": [second["id"]]}, token=token)[0] == status
    assert router.request("/v1/delayed/cancel", {"type": reminder}, token=token)[0] == status
    assert len(router.call(f"/v1/delayed?type={reminder}")["events"]) == (0 if status == 200 else 3)


def test_a_cancel_that_names_one_forbidden_event_cancels_none(router, name):
    seqs = [
        router.publish(event_type, delay=WEEK, key="right")["seq"]
        for event_type in (f"{name}.reminder", f"{name}.other")
    ]
    assert router.request("/v1/delayed/cancel", {"seqs": seqs}, token="reminders")[0] == 403
    for key in ("right", "wrong"):  # The refusal tells nothing of the event.
        status, answer = router.request("/v1/delayed/cancel", {"seqs": seqs, "key": key}, token="reminders")
        assert status == 403 and name not in answer["error"]["message"]
    assert router.request("/v1/delayed/cancel", {}, token="reminders")[0] == 403
    assert router.request("/v1/delayed", token="reminders")[0] == 403
    assert len(router.call(f"/v1/delayed?type={name}.*")["events"]) == 2


@pytest.mark.parametrize("action", ["retry", "discard", "dead"])
def test_what_an_operator_does_for_one_id_is_not_repeated_there_and_leaves_the_others_alone(router, name, action):
    for client in "ab":
        router.pull(f"{name}.{client}", name)
    receipt = router.publish(name, "once", delay=HOUR)
    assert router.call(f"/v1/clients/{name}.a/pending/{action}", {"ids": [receipt["id"]]})["count"] == 1
    assert drain(router, f"{name}.a", name) == (["once"] if action == "retry" else [])
    assert router.call(f"/v1/clients/{name}.b/replay", {})["count"] == 0, "it is not due yet"
    router.skip(HOUR)
    assert drain(router, f"{name}.b", name, wait=20) == ["once"]
    assert drain(router, f"{name}.a", f"{name}*", since="earliest") == []
    assert router.counts(f"{name}.a")["dead"] == (action == "dead")


def test_an_id_that_unsubscribes_and_subscribes_again_gets_a_delayed_event(start_router):
    router = start_router(delivery_heartbeat="10ms", delivery_node_timeout="20ms")
    router.pull("mail", "reminder")
    router.publish("reminder", delay=WEEK)
    body = {"types": ["reminder"], "discard": True}
    wait_for(lambda: router.request("/v1/clients/mail/unsubscribe", body) == (200, {"discarded": 1}))
    assert router.counts("mail")["pending"] == 0
    router.pull("mail", "reminder", since="now")
    assert router.counts("mail")["delayed"] == 1


def test_delayed_events_are_listed_counted_and_cancelled_from_the_command_line(start_router):
    router = start_router()
    router.pull("mail", "heard")
    heard, unheard = (router.publish(event_type, delay=WEEK, key="cart-7") for event_type in ("heard", "unheard"))
    assert router.status()["delayed"] == {"count": 2, "no_subscriber": 1, "timers": 0}
    assert "1 delayed event with no subscriber yet" in router.cli("status").stdout
    listed = [json.loads(line) for line in router.cli("delayed", "list", "--json").stdout.splitlines()]
    assert [(event["id"], event["subscribers"]) for event in listed] == [(heard["id"], ["mail"]), (unheard["id"], [])]
    table = router.cli("delayed", "list", "--no-subscriber", env={"COLUMNS": "200"}).stdout
    assert unheard["id"] in table and "nobody yet" in table and heard["id"] not in table
    assert "when it comes due" in router.call(f"/v1/events/{unheard['id']}")["note"]

    assert "pass --yes" in router.cli("delayed", "cancel", "--key", "cart-7", input="").stderr
    assert router.cli("delayed", "cancel", "--type", "heard", "--yes").stdout == "Cancelled 1 delayed event.\n"
    router.kill()
    assert [event["id"] for event in router.start().call("/v1/delayed")["events"]] == [unheard["id"]]
    assert router.counts("mail")["pending"] == 0
    assert "mail: cancelled" in router.cli("trace", heard["id"]).stdout


async def test_a_handler_cancels_a_reminder_that_a_web_process_published(router, clients, name):
    web, carts = (clients(router, f"{name}.{which}", token="reminders") for which in ("web", "carts"))
    receipt = await web.publish(f"{name}.reminder", "", delay=WEEK)
    carts.on(f"{name}.paid")(lambda event: event.cancel(int(event.payload)))
    await started(carts)
    router.publish(f"{name}.paid", str(receipt.seq))
    await until(lambda: router.counts(carts.id)["acked"])
    assert router.call(f"/v1/events/{receipt.id}")["cancelled_at"]
