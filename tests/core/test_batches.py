import pytest

from tardis.core.queue.picker import Picker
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


def test_the_wait_counts_from_arrival_even_behind_another_type_of_the_key():
    rig = Rig()
    rig.subscribe("other", batch=500)
    node = rig.node("job", batch=500)
    rig.declare(node, ["job", "other"], 100, 100, 500)
    rig.publish_each([{"type": each, "payload": "", "key": "k"} for each in ["job", "other"] * 20], None)
    rig.dispatch()
    rig.wait(1.01)
    for _ in range(40):
        node.ack(*node.batches[-1])
    assert not rig.client.backlog.pending()


def test_what_a_full_batch_leaves_over_does_not_wait_anew():
    rig = Rig(ack_timeout="1h")
    node = rig.node(batch=10, batch_wait=60, slots=1, credit=1)
    seqs = publish(rig, [None] * 25)
    rig.wait(100)
    for _ in range(2):
        node.ack(*node.batches[-1])
    assert node.batches[2:] == [seqs[20:]]


def test_a_delayed_event_waits_from_when_it_is_due():
    rig = Rig()
    node = rig.node(batch=10, batch_wait=5)
    seq = rig.publish(delay=100)
    rig.wait(100)
    rig.wait(4.9)
    assert not node.batches
    rig.wait(0.2)
    assert node.batches == [[seq]]


@pytest.mark.parametrize("checkpoint", [False, True])
def test_a_restart_does_not_begin_the_wait_again(checkpoint):
    rig = Rig()
    rig.subscribe(batch=10, batch_wait=600)
    seqs = publish(rig, [None] * 3)
    rig.restart(checkpoint=checkpoint)
    assert rig.node(batch=10).batches == [seqs]


def test_a_batch_goes_before_one_of_its_events_expires():
    rig = Rig()
    node = rig.node(batch=10, batch_wait=60)
    seqs = [rig.publish(key="k"), rig.publish(key="k", expires=10)]
    rig.wait(9.01)
    assert node.batches == [seqs]


def test_a_batch_whose_retry_is_reported_in_parts_comes_back_whole():
    rig = Rig()
    node = rig.node(batch=50, batch_wait=0)
    seqs = publish(rig, [None] * 30)
    for part in (seqs[:20], seqs[20:]):
        node.settle(nack=[Nack(node.leases.pop(seq), "later", 1) for seq in part])
        rig.wait(0.02)
    for _ in range(120):
        rig.wait(0.01)
    assert node.batches == [seqs, seqs]


@pytest.mark.parametrize("acks_late", [False, True])
def test_a_batch_whose_lease_runs_out_is_halved_and_a_late_ack_counts(acks_late):
    rig = Rig()
    node = rig.node(batch=600, max_attempts=1)
    seqs = publish(rig, [None] * 600)
    rig.wait(rig.policy.ack_timeout)
    if acks_late:
        node.ack(*seqs)
    node.ping()
    assert node.batches[1:] == ([] if acks_late else [seqs[:300], seqs[300:]])
    assert not rig.client.backlog.dead()


def test_events_that_cannot_join_a_nearly_full_batch_do_not_have_it_gathered_again(monkeypatch):
    rig = Rig()
    rig.node("other")
    node = rig.node(batch=3, batch_wait=60)
    publish(rig, ["busy"] * 3)
    rig.publish("other", key="k")
    publish(rig, "ab")
    gathered, fill = [], Picker._fill
    monkeypatch.setattr(Picker, "_fill", lambda *arguments: gathered.append(1) or fill(*arguments))
    for event_type, key in [("other", "k"), ("job", "busy")] * 5:
        rig.publish(event_type, key=key)
    assert not gathered
    rig.publish(key="a")
    assert len(node.batches) == 2
