"""How long a chosen id is remembered, and how many are."""

import pytest

from tardis.errors import Refusal
from tests.core.rig import Rig


@pytest.mark.parametrize("checkpoint", [False, True])
def test_the_window_does_not_count_downtime(checkpoint):
    rig = Rig(dedup_window=600)
    seq = rig.publish(id="order:1")
    rig.wait(300)
    rig.restart(down=86400, checkpoint=checkpoint)
    rig.wait(299)
    assert rig.publish(id="order:1") == seq
    rig.wait(1)
    assert rig.publish(id="order:1") == seq + 1


def test_past_the_cap_new_ids_are_refused_until_old_ones_are_forgotten():
    rig = Rig({"remembered_ids": 2}, dedup_window=600)
    rig.publish(id="a")
    rig.publish(id="b")
    with pytest.raises(Refusal, match=r"limits\.remembered_ids"):
        rig.publish(id="c")
    assert rig.receipt(id="a")["duplicate"]
    assert rig.publish() == 3
    rig.wait(600)
    assert rig.publish(id="c") == 4


@pytest.mark.parametrize("other", [("job", "changed"), ("other", "same")])
def test_an_id_that_returns_with_other_content_is_refused(other):
    rig = Rig()
    rig.publish("job", "same", id="a")
    with pytest.raises(Refusal, match="another type or payload"):
        rig.publish(*other, id="a")


def test_a_resend_gets_the_first_receipt_though_subscriptions_have_changed():
    rig = Rig()
    first = rig.receipt(id="a")
    rig.subscribe()
    assert rig.receipt(id="a") == first | {"duplicate": True}
    assert not rig.client.backlog.pending
