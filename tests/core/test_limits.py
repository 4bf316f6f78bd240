"""Rates, limits, priorities and groups."""

import pytest

from tardis.core import subscriptions
from tardis.core.subscriptions import Declaration
from tardis.errors import Refusal
from tardis.operations.limits import limits_of
from tests.core.rig import Rig

ANY_RESTART = pytest.mark.parametrize("checkpoint", [False, True])


def publish_many(rig, count, event_type="job", **fields):
    """Returns the seqs."""
    receipts = rig.publish_each([{"type": event_type, "payload": "", **fields}] * count, None)
    rig.dispatch()
    return [receipt["seq"] for receipt in receipts]


def handled(node, count):
    """Ack one event after another, and return their seqs."""
    order = []
    for _ in range(count):
        order.append(next(iter(node.leases)))
        node.ack(order[-1])
    return order


@pytest.mark.parametrize(("rate", "step", "starts"), [("5/s", 0.05, 51), ("120/m", 0.03, 20), ("1000/s", 0.05, 10_001)])
def test_a_rate_is_kept_over_all_nodes_however_often_the_router_looks(rate, step, starts):
    rig = Rig()
    nodes = [rig.node(rate=rate, credit=4096, slots=4096) for _ in range(3)]
    publish_many(rig, 10_000), publish_many(rig, 500)
    for _ in range(int(10 / step)):
        rig.wait(step + 1e-7)
    assert sum(len(node.got) for node in nodes) == starts
    assert min(len(node.got) for node in nodes) >= starts // 4


@ANY_RESTART
def test_neither_an_idle_spell_nor_a_restart_earns_a_start(checkpoint):
    rig = Rig()
    node = rig.node(rate="1/h")
    rig.wait(86400)
    first, second, _ = publish_many(rig, 3)
    node.ack(first)
    rig.restart(down=1800, checkpoint=checkpoint)
    node = rig.node()
    rig.wait(1799)
    assert node.got == []
    rig.wait(1.01)
    assert node.got == [second]


def test_a_lease_that_is_given_back_spends_no_rate_and_a_retry_does():
    rig = Rig()
    node = rig.node(rate="1/m")
    seq = rig.publish()
    node.release(seq)
    assert node.got == [seq, seq]
    node.nack(seq, delay=0)
    rig.wait(59)
    assert (len(node.got), rig.client.backlog.attempts_at(seq).made) == (2, 1)
    rig.wait(1.01)
    assert len(node.got) == 3


def test_a_clock_that_is_set_back_does_not_stop_a_rate():
    rig = Rig()
    node = rig.node(rate="1/s")
    publish_many(rig, 9)
    rig.wait(0.1, wall=-86400)
    rig.wait(1.01)
    assert len(node.got) == 3


def test_a_subscription_at_its_limit_holds_up_no_other_and_the_limit_is_named():
    rig = Rig()
    rig.subscribe("slow", max_in_flight=2)
    node = rig.node("slow", "quick")
    slow, quick = publish_many(rig, 5000, "slow"), rig.publish("quick")
    assert node.got == [*slow[:2], quick]
    assert rig.client.backlog.wait_of(slow[2], rig.now)[:3] == ("max_in_flight", 2, "slow")
    shown = limits_of(rig.client, rig.now)["subscriptions"]
    assert (shown["slow"]["limited"], shown["quick"]["limited"]) == (4998, 0)
    node.ack(slow[0])
    assert node.got[-1] == slow[2]


def test_an_event_obeys_the_limits_of_all_its_subscriptions_and_of_the_id():
    rig = Rig()
    rig.subscribe("mail.*", max_in_flight=3)
    rig.subscribe("*.news", max_in_flight=1, limits={"max_in_flight": 4})
    node = rig.node("mail.*", "other")
    news, resets, others = (publish_many(rig, 5, each) for each in ("mail.news", "mail.reset", "other"))
    assert node.got == [news[0], *resets[:2], others[0]]


def test_under_a_limit_a_node_gets_no_more_than_its_slots_whatever_its_credit():
    rig = Rig()
    rig.subscribe("limited", max_in_flight=50)
    busy = rig.node("limited", "plain", slots=2)
    limited, plain = publish_many(rig, 5, "limited"), publish_many(rig, 5, "plain")
    assert busy.got == [*limited[:2], *plain]
    assert rig.node("limited", "plain").got == limited[2:]


def test_a_full_group_holds_up_no_other():
    rig = Rig()
    node = rig.node(max_per_group=3)
    hanging, quiet, none = publish_many(rig, 10_000, group="a"), rig.publish(group="b"), publish_many(rig, 4)
    assert node.got == [*hanging[:3], quiet, *none[:3]]
    node.ack(hanging[1])
    assert node.got[-1] == hanging[3]


def test_the_group_with_the_fewest_in_flight_goes_next_and_ties_take_turns():
    rig = Rig()
    node = rig.node("job", "other", credit=1)
    a, b, c = publish_many(rig, 4, group="a"), publish_many(rig, 2, group="b"), publish_many(rig, 2, "other", group="c")
    order = handled(node, 8)
    assert (set(order[:3]), set(order[3:6]), order[6:]) == ({a[0], b[0], c[0]}, {a[1], b[1], c[1]}, a[2:])


def test_a_higher_priority_goes_first_and_lower_ones_get_one_lease_in_twenty():
    rig = Rig()
    rig.subscribe("news")
    rig.subscribe("reset", priority=10)
    news, resets = publish_many(rig, 50, "news"), publish_many(rig, 50, "reset")
    order = handled(rig.node("news", "reset", credit=1), 54)
    assert order == [*resets[:19], news[0], *resets[19:38], news[1], *resets[38:], *news[2:4]]


@ANY_RESTART
def test_the_head_of_a_key_takes_the_highest_priority_behind_it(checkpoint):
    rig = Rig()
    rig.subscribe("news")
    rig.subscribe("reset", priority=10)
    others, own = publish_many(rig, 100, "news"), publish_many(rig, 2, "news", key="ada")
    reset = rig.publish("reset", key="ada")
    rig.restart(checkpoint=checkpoint)
    assert handled(rig.node("news", "reset", credit=1), 4) == [*own, reset, others[0]]


def test_new_options_apply_to_the_events_that_wait_and_those_in_flight():
    rig = Rig()
    node = rig.node("news", "reset", credit=2)
    news, reset = publish_many(rig, 5, "news"), rig.publish("reset")
    rig.subscribe("reset", priority=1)
    rig.subscribe("news", max_in_flight=1)
    node.ack(news[0])
    node.ack(reset)
    assert node.got == [*news[:2], reset]


def test_only_the_newest_node_changes_options_and_a_publisher_changes_none():
    rig = Rig()
    rig.subscribe(rate="5/s", priority=3, limits={"rate": "9/s"})

    def declare(declarations, newest):
        subscriptions.subscribe(rig.ledger, rig.client, declarations, rig.now, newest=newest, limits={"rate": None})
        return rig.client.subscriptions["job"].options.as_record(), rig.client.options.rate

    assert declare([Declaration("job", None, {"rate": None})], False) == ({"rate": "5/s", "priority": 3}, "9/s")
    assert declare([], True) == ({"rate": "5/s", "priority": 3}, "9/s")
    assert declare([Declaration("job", None, {"rate": None})], True) == ({"priority": 3}, None)


def test_backoff_takes_the_place_of_the_routers_settings():
    rig = Rig()
    node, seq, waits = rig.node(backoff=(60, 200)), rig.publish(), []
    for _ in range(4):
        node.nack(seq)
        waits.append(rig.client.backlog.attempts_at(seq).wait)
        rig.wait(waits[-1] + 0.01)
    assert 60 <= waits[0] <= 72 and 120 <= waits[1] <= 144 and all(160 <= wait <= 200 for wait in waits[2:])


@pytest.mark.parametrize(("shard", "share"), [(0, 3), (1, 2), (2, 2)])
def test_each_shard_enforces_its_share(shard, share):
    rig = Rig()
    rig.subscribe("paced", rate="3/s")
    rig.ledger.record({"op": "shard", "shard": [shard, 3]}, rig.now)
    with pytest.raises(Refusal, match="each of the 3 shards needs a share"):
        rig.subscribe(max_in_flight=2)
    counted, paced = rig.node(max_in_flight=7), rig.node("paced")
    publish_many(rig, 9), publish_many(rig, 9, "paced")
    for _ in range(60):
        rig.wait(0.05 + 1e-7)
    assert (len(counted.got), len(paced.got)) == (share, 4)


@pytest.mark.parametrize("other", [{"rate": "5/s"}, {"max_in_flight": 2}])
@pytest.mark.parametrize("one", [{"rate": "4/s"}, {"max_in_flight": 2}, {"max_in_flight": 1}])
def test_an_event_under_two_crossing_limits_does_not_starve(one, other):
    rig = Rig()
    rig.subscribe("mail.*", **one)
    rig.subscribe("*.urgent", **other)
    rig.subscribe("mail.urgent", priority=10)
    node = rig.node("mail.*", "*.urgent")
    for event_type in ("mail.news", "call.urgent"):
        publish_many(rig, 200, event_type)
        rig.wait(0.07)
    seq = rig.publish("mail.urgent")
    for _ in range(100):
        rig.wait(0.013)
        node.ack(*list(node.leases)[:1])
    assert seq in node.got


def test_a_slow_limit_that_crosses_a_quick_one_does_not_hold_it_up():
    rig = Rig()
    rig.subscribe("mail.*", rate="50/s")
    rig.subscribe("*.urgent", rate="1/h")
    node = rig.node("mail.*", "*.urgent", credit=1000, slots=1000)
    for event_type in ("call.urgent", "mail.urgent", "mail.news"):
        publish_many(rig, 200, event_type)
    for _ in range(100):
        rig.wait(0.02)
    assert len(node.got) == 102


def test_a_repair_brings_back_the_limits_of_the_whole_id():
    rig, damaged = Rig(), Rig()
    rig.subscribe()
    rig.ledger.take_roster_changes()
    rig.subscribe(limits={"rate": "5/s"})
    subscriptions.restore_roster(damaged.ledger, rig.ledger.take_roster_changes(), damaged.now)
    assert (damaged.client.options.rate, list(damaged.client.subscriptions)) == ("5/s", ["job"])
