import math
import re

import pytest

from tardis.core import delays
from tardis.core.intake import Intake
from tardis.core.queue.expiries import Expiries
from tardis.core.queue.groups import GroupQueue
from tardis.core.queue.in_flight import InFlight
from tardis.core.queue.priorities import InheritedPriorities
from tardis.core.queue.rates import Rates
from tardis.core.scheduler import Scheduler
from tardis_client._connection.clock import RouterClock
from tests.simulation.library.options import OptionsWorld
from tests.simulation.queue.world import QueueWorld


@pytest.mark.parametrize("first", [0, 12])
def test_every_lease_keeps_the_rules_and_nothing_waits_without_a_reason(run_seeds, first):
    happened = run_seeds(QueueWorld, range(first, first + 12))
    kinds = ["batch", "one key in a batch", "split", "group full", "start under a rate", "hurried by its key"]
    kinds += ["a lower priority's turn", "expired", "timer moved", "timer cancelled", "tick", "restart"]
    assert all(happened[kind] for kind in kinds), happened


def test_the_library_keeps_the_rules_through_random_faults(run_seeds):
    happened = run_seeds(OptionsWorld, range(15))
    kinds = ["batch", "split", "expired", "schedule", "cancel gave True", "cancel gave False", "power cut", "freeze"]
    assert all(happened[kind] >= 3 for kind in kinds), happened


@pytest.mark.parametrize(
    ("world", "owner", "method", "broken", "complaint"),
    [
        (QueueWorld, Rates, "spend", lambda *_: None, "over the rate"),
        (QueueWorld, InFlight, "in_group", lambda *_: 0, "over max_per_group"),
        (QueueWorld, InFlight, "in_scope", lambda *_: 0, "over max_in_flight"),
        (QueueWorld, InFlight, "load", lambda *_: 0, "before a quieter"),
        (QueueWorld, GroupQueue, "reconsider", lambda *_: False, "is not offered"),
        (QueueWorld, InheritedPriorities, "joined", lambda *_: None, "went before priority"),
        (QueueWorld, Expiries, "next_time", lambda _: math.inf, "not expired|after it expired"),
        (QueueWorld, delays, "replaced_by", lambda *_: [], "set twice"),
        (QueueWorld, Scheduler, "_is_unfinished", lambda *_: False, "pile up"),
        (OptionsWorld, RouterClock, "now", lambda _: 0, "started after it expired"),
        (OptionsWorld, Intake, "earlier_cancel", lambda *_: None, "passed a later publish|wrong answer"),
    ],
)
def test_it_catches_a_broken_rule(monkeypatch, world, owner, method, broken, complaint):
    monkeypatch.setattr(owner, method, broken)
    for seed in range(100):
        try:
            world(seed).run()
        except AssertionError as error:  # One fault breaks several rules, and the seed decides which comes first.
            if re.search(complaint, str(error)):
                return
    pytest.fail(f"no seed complained of {complaint!r}")
