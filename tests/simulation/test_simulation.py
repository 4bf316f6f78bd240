import math
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tardis.core.client import ClientId
from tardis.core.dedup import Instance
from tardis.core.delayed import DelayedEvents
from tardis.core.ledger import Ledger
from tardis.core.queue.keys import KeyLines
from tardis.core.queue.ready import ReadyQueue
from tardis.core.state.answers import Answers
from tardis.core.state.damage import Assessment
from tardis.engine.catch_up import CatchUps
from tardis.store.files import inspection, recovery
from tardis.store.files.journal import FileJournal
from tests.harness import environment
from tests.simulation.disk import LossyDisk
from tests.simulation.world import World

SEEDS_EACH = 100
RARE_SEEDS = {"verdict": [855], "oldest_given_since": [116], "rebuild_records": [490]}
"""A seed that shows each fault that a search would take minutes to find.

A change in the order of the router's work moves these. To find a new one, take its entry out, and run the test with
`-s --timeout=0`.
"""


@pytest.mark.parametrize("first", range(0, 300, SEEDS_EACH))
def test_the_promises_hold_through_random_faults(run_seeds, first):
    happened = run_seeds(World, range(first, first + SEEDS_EACH))
    kinds = ["power cut", "clean stop", "damage", "full", "sync fails", "no inodes", "history dropped", "whole history"]
    assert all(happened[kind] >= 5 for kind in kinds), happened
    assert all(
        happened[kind] for kind in ["commit", "commit resent", "commit refused", "cancel in a commit", "state marked"]
    )
    modelled = ["due for a late subscriber", "cancelled", "taken early", "caught up", "replayed", "removal"]
    assert all(happened[kind] >= 5 for kind in [*modelled, "unsubscription"]), happened
    assert happened["batch torn"], "no power cut left part of a batch for recovery to remove"


def test_a_seed_replays_exactly_in_another_process():
    def digest(hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "7", "3"]
        env = environment(PYTHONHASHSEED=hash_seed)
        return subprocess.run(command, env=env, cwd=Path(__file__).parents[2], capture_output=True, check=True).stdout

    assert digest("1") == digest("2")


def end_of_whole_lines(journal, end):
    for scan in journal.walk(end, journal.segments[-1].end if journal.segments else 0):
        for position, line in scan.lines:
            end += len(line) * (position == end)
    return end


def replay_nothing(ledger, record, position, real=Ledger._begin_replay):
    real(ledger, record | {"types": ["nothing"]}, position)


@pytest.mark.parametrize(
    ("owner", "method", "broken", "complaint"),
    [
        (LossyDisk, "_sync", lambda *_: None, "before it was synced"),
        (FileJournal, "settle_tail", lambda *_: None, "recovery kept part|recovery left|before it was synced"),
        (Instance, "find", lambda *_: None, "stored again|stored twice|was refused as"),
        (KeyLines, "join", lambda _, seqs, keys: seqs, "overtook|is held"),
        (ReadyQueue, "put_released", lambda *_, **__: None, "never delivered"),
        (Answers, "find", lambda *_: None, "had counted|refused, and counted|was refused as"),
        (Assessment, "verdict", lambda *_: (set(), False), "is lost|did not count|number of commits"),
        (inspection, "_end_of_whole_batches", end_of_whole_lines, "only part of a batch"),
        (ClientId, "has_had", lambda *_: False, "once too often"),
        (ClientId, "has_had", lambda client, event: client.name in event.given_to, "never got"),
        (DelayedEvents, "exclude", lambda *_: None, "once too often"),
        (Ledger, "_cancel", lambda *_: None, "after it was cancelled"),
        (Ledger, "_begin_replay", replay_nothing, "never got"),
        (CatchUps, "oldest_given_since", lambda *_: math.inf, "held for nobody|never got|never delivered"),
        (recovery, "rebuild_records", lambda *_: 0, "emitted twice|cancelled|never got"),
    ],
    ids=[
        "no sync",
        "tail not written afresh",
        "no dedup",
        "no order",
        "events dropped",
        "answers forgotten",
        "no marks",
        "unfinished write kept",
        "catch-ups repeat",
        "a removed id is remembered",
        "sent early and again",
        "cancels ignored",
        "replays ignored",
        "history dropped under a catch-up's events",
        "no second copy of records",
    ],
)
def test_it_catches_a_broken_router(monkeypatch, owner, method, broken, complaint):
    monkeypatch.setattr(owner, method, broken)
    seeds = RARE_SEEDS.get(method, range(3000))
    for seed in seeds:
        try:
            World(seed).run()
        except AssertionError as error:  # One fault breaks several promises, and the seed decides which comes first.
            if re.search(complaint, str(error)):
                print(f"seed {seed} shows the fault")
                return
    pytest.fail(f"no seed in {seeds} complained of {complaint!r}; see RARE_SEEDS")
