import pytest

from tardis.core.settlement import Nack
from tests.core.rig import Rig


def publish(rig, keys):
    receipts = rig.publish_each([{"type": "job", "payload": "", "key": key} for key in keys], None)
    rig.dispatch()
    return [receipt["seq"] for receipt in receipts]


def test_a_batch_goes_when_it_is_full_or_has_waited_since_its_first_event():
    rig = Rig()
    nodes = [rig.node(batch=3, batch_wait=5) for _ in range(2)]
    seqs = [rig.publish() for _ in range(4)]
    rig.wait(4)
    seqs.append(rig.publish())
    assert [node.batches for node in nodes] == [[seqs[:3]], []]
    assert rig.client.backlog.wait_of(seqs[3], rig.now).option == "batch"
    rig.wait(1.01)
    assert nodes[1].batches == [seqs[3:]]


def test_events_that_come_one_by_one_behind_their_key_fill_a_batch():
    rig = Rig()
    node = rig.node(batch=4)
    seqs = [rig.publish(key=key) for key in "abab"]
    assert node.batches == [[seqs[0], seqs[2], seqs[1], seqs[3]]]


def test_a_batch_counts_once_toward_credit_and_every_limit():
    rig = Rig()
    node = rig.node(batch=500, credit=16, slots=16, max_in_flight=16, max_per_group=16)
    publish(rig, [None] * 9000)
    assert list(map(len, node.batches)) == [500] * 16
    node.ack(*node.batches[0][:-1])
    assert len(node.batches) == 16
    node.ack(node.batches[0][-1])
    assert len(node.batches) == 17


def test_a_node_without_a_batch_handler_gets_one_event_of_a_key_at_a_time():
    rig = Rig()
    rig.subscribe(batch=5)
    node = rig.node()
    assert (node.got, node.batches) == (publish(rig, "aaaaa")[:1], [])


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_keys_order_survives_a_restart_at_which_only_its_later_events_are_leased(checkpoint):
    rig = Rig()
    node = rig.node(batch=3, name="old")
    first, *later = publish(rig, "aaa")
    node.nack(first, delay=10)
    rig.restart(checkpoint=checkpoint)
    node = rig.node(batch=3, name="old")
    rig.wait(10.01)
    assert node.batches == [[first, *later]]


def test_halving_finds_the_bad_event_and_only_its_attempts_count():
    rig = Rig()
    node = rig.node(batch=500, max_attempts=3)
    seqs, done = publish(rig, "abcde" * 100), []
    bad, same_key = seqs[207], seqs[212::5]
    while rig.client.backlog.pending():
        for batch in [node.batches.pop() for _ in range(len(node.batches))]:
            if bad in batch:
                node.split(*batch)
            else:
                assert rig.state(bad) == "dead" or not set(batch) & set(same_key)
                done += batch
                node.ack(*batch)
        rig.wait(0.5)
    assert (rig.client.backlog.dead(), rig.client.counts.failed) == ([bad], 3)
    assert all(
        [seq for seq in done if seq % 5 == key] == sorted(seq for seq in done if seq % 5 == key) for key in range(5)
    )
    assert sorted([*done, bad]) == seqs


def test_a_batch_that_is_put_off_comes_back_whole():
    rig = Rig(retry_first=100)
    node = rig.node(batch=50, batch_wait=0)
    seqs = publish(rig, [None] * 50)
    node.settle(nack=[Nack(node.leases.pop(seq), "the database is down") for seq in seqs])
    for _ in range(125):
        rig.wait(1)
    assert node.batches == [seqs, seqs]
