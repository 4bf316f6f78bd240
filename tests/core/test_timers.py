"""Named timers, and expiry."""

import pytest

from tardis.core import delays
from tardis.core.clock import stamp
from tardis.core.submission import Submission
from tardis.errors import Refusal
from tests.core.rig import Rig

ANY_RESTART = pytest.mark.parametrize("checkpoint", [False, True])


def cancel(rig, name, key=None):
    rig.intake.cancel(seqs := delays.timers_to_cancel(rig.ledger, name, key, lambda _: None), rig.now)
    return seqs


@ANY_RESTART
def test_a_timer_that_is_moved_fires_once_and_only_under_its_own_key(checkpoint):
    rig = Rig()
    other = rig.publish(timer="reminder", key="bob", delay=5)
    for _ in range(3):
        rig.publish(timer="reminder", key="ada", delay=5)
        rig.restart(checkpoint=checkpoint)
    *_, last = rig.publish_each(
        [{"type": "job", "payload": "", "timer": "reminder", "key": "ada", "delay": 9}] * 2, None
    )
    node = rig.node(since="earliest")
    rig.catch_up()
    rig.wait(10)
    assert node.got == [other, last["seq"]]


def test_a_cancel_takes_one_key_or_all_and_nothing_that_has_fired():
    rig = Rig()
    ada, bob, keyless = (rig.publish(timer="t", key=key, delay=5) for key in ("ada", "bob", None))
    rig.publish(timer="early", delay=1)
    rig.wait(2)
    assert [cancel(rig, "t", "ada"), cancel(rig, "t"), cancel(rig, "t"), cancel(rig, "early")] == [
        [ada],
        [bob, keyless],
        [],
        [],
    ]
    assert (len(rig.ledger.delayed), rig.ledger.delayed.count_timers()) == (0, 0)


@ANY_RESTART
@pytest.mark.parametrize(("action", "was_waiting"), [("hurry", False), ("discard", True)])
def test_a_cancel_is_too_late_for_a_timer_that_was_sent_early(checkpoint, action, was_waiting):
    rig = Rig()
    rig.subscribe()
    seq = rig.publish(timer="t", delay=5)
    rig.act(action, seq)
    rig.restart(checkpoint=checkpoint)
    numbered = ("shop", "instance", 1)
    assert rig.intake.cancel([seq], rig.now, numbered) is was_waiting
    rig.restart(checkpoint=checkpoint)
    assert rig.intake.earlier_cancel(*numbered) is was_waiting
    assert (rig.ledger.delayed.seqs(), rig.state(seq)) == ([], None)


def test_a_resend_withdraws_nothing():
    rig = Rig()
    rig.publish(id="first", timer="t", delay=5)
    second = rig.publish(id="second", timer="t", delay=5)
    assert rig.receipt(id="first", timer="t", delay=5)["duplicate"]
    assert rig.ledger.delayed.seqs() == [second]


def test_replacing_a_timer_needs_the_right_to_publish_both_types():
    def only_mine(event_type):
        if event_type != "mine":
            raise Refusal("forbidden", "no")

    rig = Rig()
    theirs = rig.publish("theirs", timer="t", delay=5)
    events = Submission.of([{"type": "mine", "payload": "", "timer": "t", "delay": 5}], only_mine)
    with pytest.raises(Refusal, match="replacing the timer 't' takes the right"):
        rig.intake.publish(["shop"], events, rig.now, atomic=True)
    assert rig.ledger.delayed.seqs() == [theirs]


@ANY_RESTART
def test_an_event_expires_from_when_it_is_due_and_frees_its_key(checkpoint):
    rig = Rig()
    rig.subscribe()
    late = rig.publish(delay=100, expires="10s")
    stale, behind = rig.publish(key="k", expires=stamp(rig.now.wall + 50)), rig.publish(key="k")
    rig.restart(down=105, checkpoint=checkpoint)
    rig.wait(0)
    assert (rig.node().got, rig.state(stale), rig.client.counts.expired) == ([behind, late], None, 1)


def test_a_running_event_may_finish_and_is_not_tried_again():
    rig = Rig()
    node = rig.node()
    finishing, failing, rejected = (rig.publish(expires=5) for _ in range(3))
    rig.wait(6)
    node.ack(finishing), node.nack(failing, delay=0), node.nack(rejected, reject=True)
    assert (len(node.got), rig.client.counts.acked, rig.client.counts.expired) == (3, 1, 1)
    rig.wait(86400)
    assert rig.state(rejected) == "dead"
    rig.act("resend", rejected)
    assert node.got[3:] == [rejected]


def test_a_mass_of_expiries_holds_up_no_event_that_is_still_wanted():
    rig = Rig()
    rig.subscribe("news")
    rig.subscribe("reset", priority=1)
    rig.publish_each([{"type": "news", "payload": "", "expires": 5}] * 6000, None)
    reset, node = rig.publish("reset"), rig.node("news", "reset", credit=0)
    rig.now = rig.now._replace(wall=rig.now.wall + 6)
    rig.delivery.set_credit(node.request, 10)
    rig.delivery.dispatch(rig.now)
    assert (node.got, rig.client.counts.expired) == ([reset], 2000)


def test_a_catch_up_passes_over_expired_events_and_counts_them():
    rig = Rig()
    rig.publish(expires=5)
    wanted = rig.publish(expires=50, group="g")
    rig.wait(6)
    rig.subscribe(since="earliest")
    rig.catch_up()
    assert (rig.client.backlog.pending(), rig.client.counts.expired) == ([wanted], 1)
    rig.wait(50)
    assert (rig.client.backlog.pending(), rig.client.counts.expired) == ([], 2)


def test_events_that_expire_beside_an_absent_id_leave_nothing_in_memory():
    rig = Rig()
    rig.subscribe()
    rig.publish()
    for _ in range(20):
        rig.publish_each([{"type": "job", "payload": "", "expires": 1}] * 1000, None)
        rig.wait(2)
    assert rig.client.backlog.offers.queued() < 6000
