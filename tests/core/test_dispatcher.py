"""Which node gets which event."""

from random import Random

import pytest

from tardis.core import actions
from tardis.core.queue import picker
from tardis.core.queue.picker import Demand
from tests.core.rig import Rig


def test_idle_nodes_take_turns():
    rig = Rig()
    nodes = [rig.node() for _ in range(3)]
    for _ in range(30):
        rig.publish()
    assert [len(node.got) for node in nodes] == [10, 10, 10]


def test_a_backlog_is_shared_equally_as_far_as_credit_goes():
    rig = Rig()
    nodes = [rig.node(credit=credit) for credit in (2, 100, 100)]
    actions.pause(rig.ledger, rig.client, ["*"], rig.now)
    seqs = [rig.publish() for _ in range(42)]
    actions.resume(rig.ledger, rig.client, ["*"], rig.now)
    rig.dispatch()
    assert [len(node.got) for node in nodes] == [2, 20, 20]
    assert sorted(seq for node in nodes for seq in node.got) == seqs


def test_retries_and_first_attempts_take_turns():
    rig = Rig()
    node = rig.node()
    failed = [rig.publish() for _ in range(10)]
    rig.delivery.set_credit(node.request, 0)
    for seq in failed:
        node.nack(seq, delay=0)
    for _ in range(10):
        rig.publish()
    assert sorted(rig.node(credit=6).attempts.values()) == [1, 1, 1, 2, 2, 2]


def test_in_a_rolling_deploy_each_node_gets_only_what_it_declared():
    rig = Rig()
    old, new = rig.node("old", "both"), rig.node("both", "new.*")
    types = {rig.publish(event_type): event_type for event_type in ["old", "new.x", "both"] * 10}
    assert {types[seq] for seq in old.got} <= {"old", "both"}
    assert {types[seq] for seq in new.got} <= {"new.x", "both"}
    assert sorted(old.got + new.got) == list(types)


def test_a_type_that_no_node_declares_collects_in_order_and_holds_up_nothing():
    rig = Rig()
    rig.subscribe("old")
    new = rig.node("new")
    waiting, wanted = [rig.publish("old") for _ in range(5)], rig.publish("new")
    assert new.got == [wanted]
    assert rig.node("old").got == waiting


def test_passing_over_discarded_events_is_done_in_slices(monkeypatch):
    monkeypatch.setattr(picker, "SKIPS_AT_ONCE", 5)
    rig = Rig()
    rig.subscribe("old")
    rig.node("new")
    *discarded, kept = [rig.publish("old") for _ in range(20)]
    rig.act("discard", *discarded)
    offers = rig.client.backlog.offers
    assert (offers.take(Demand(frozenset(["old"]), 1, 1)).seqs, offers.was_cut_short()) == ([], True)
    assert rig.node("old").got == [kept]


def test_discarding_an_absent_ids_backlog_leaves_nothing_in_memory():
    rig = Rig()
    rig.subscribe()
    rig.act("discard", *[rig.publish() for _ in range(10)])
    assert rig.client.backlog.offers.queued() == 0


def test_a_poisonous_event_becomes_a_dead_letter_and_those_that_went_down_with_it_do_not():
    rig = Rig()
    rig.subscribe(max_attempts=3)
    seqs = [rig.publish() for _ in range(21)]
    poison, company = seqs[10], []
    node = rig.node(max_attempts=3)
    while rig.client.backlog.pending():
        if poison in node.leases:
            company.append(len(node.leases))
            node.crash()
            node = rig.node(max_attempts=3)
        else:
            node.ack(*node.leases)
            rig.wait(1)
    assert (rig.client.backlog.dead(), rig.client.counts.acked) == ([poison], 20)
    assert company == [21, 21, 11, 5, 2, 1, 1, 1, 1], "the group is halved, and only its last three losses count"


def test_other_events_flow_while_the_suspects_run_half_of_them_at_a_time():
    rig = Rig()
    rig.subscribe()
    suspects = [rig.publish() for _ in range(16)]
    for _ in range(2):
        rig.node(credit=16).crash()
    node = rig.node(credit=16)
    urgent = rig.publish()
    assert node.got == [*suspects[:8], urgent]
    node.ack(suspects[0])
    assert node.got[-1] == suspects[8]


@pytest.mark.parametrize("seed", range(20))
def test_under_steady_traffic_each_poisonous_event_is_found_and_no_other_is_blamed(seed):
    random, rig = Random(seed), Rig()
    rig.subscribe(max_attempts=1)
    poisons, crashes = set(random.sample([rig.publish() for _ in range(30)], 3)), 0
    node = rig.node(credit=16, max_attempts=1)
    while set(rig.client.backlog.dead()) != poisons:
        for _ in range(4):
            rig.publish()
        if poisons & node.leases.keys():
            node.crash()
            node, crashes = rig.node(credit=16, max_attempts=1), crashes + 1
        else:
            node.ack(*random.sample(list(node.leases), (len(node.leases) + 1) // 2))
        assert crashes <= 3 * 8 and set(rig.client.backlog.dead()) <= poisons


def test_a_busy_node_is_emptied_for_an_event_that_went_down_as_the_only_suspect():
    rig = Rig()
    rig.subscribe()
    suspect = rig.publish()
    for _ in range(2):
        rig.node().crash()
    doomed = rig.node(credit=1)
    busy, running = rig.node(), rig.publish()
    doomed.crash()
    later = rig.publish()
    assert busy.got == [running]
    busy.ack(running)
    assert busy.got == [running, suspect]
    busy.ack(suspect)
    assert busy.got == [running, suspect, later]
