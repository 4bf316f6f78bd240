"""Nodes that go silent or come back, and events that wait for a time."""

import pytest

from tests.core.rig import Rig


def test_a_silent_node_is_dropped_and_its_events_move_on_without_using_up_attempts():
    rig = Rig(heartbeat=1, node_timeout=5)
    silent, seq = rig.node(max_attempts=1), rig.publish()
    rig.wait(4)
    other = rig.node(max_attempts=1)
    assert (silent.dropped, other.got) == (None, [])
    rig.wait(1)
    assert (silent.dropped, other.got) == ("the node was silent for 5 s", [seq])


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_node_that_is_back_in_time_after_a_restart_keeps_what_it_names(checkpoint):
    rig = Rig()
    node = rig.node(name="n")
    started, unstarted = rig.publish(), rig.publish()
    rig.restart(down=3600, checkpoint=checkpoint)
    rig.wait(2)
    back = rig.node(name="n", holding=[node.leases[started]])
    assert back.attempts == {unstarted: 1}
    node.ack(started)
    assert rig.state(started) is None


def test_a_node_that_let_a_lease_run_out_gets_nothing_until_it_is_heard_from():
    rig = Rig(ack_timeout=30)
    node, first = rig.node(), rig.publish()
    rig.wait(30)
    second = rig.publish()
    assert node.got == [first]
    node.ping()
    assert node.got == [first, second]


def test_only_scheduled_times_follow_the_wall_clock():
    rig = Rig(ack_timeout=30)
    node = rig.node()
    running, failed, delayed = rig.publish(), rig.publish(), rig.publish(delay=600)
    node.nack(failed, delay=20)
    rig.wait(1, wall=3600)
    assert [rig.state(seq) for seq in (running, failed, delayed)] == ["in_flight", "backing_off", "in_flight"]


def test_a_delayed_event_joins_the_back_of_its_keys_line_when_due():
    rig = Rig()
    node = rig.node()
    delayed, first, second = rig.publish(key="k", delay=5), rig.publish(key="k"), rig.publish(key="k")
    rig.wait(5)
    third = rig.publish(key="k")
    while node.leases:
        node.ack(*node.leases)
    assert node.got == [first, second, delayed, third]
