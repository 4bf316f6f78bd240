import logging
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tardis.core.answers import Answers
from tardis.core.backlog import Backlog
from tardis.core.dedup import Instance
from tardis.core.keys import KeyLines
from tardis.core.state_damage import Assessment
from tardis.store.journal import Journal
from tests.harness import environment
from tests.simulation.disk import LossyDisk
from tests.simulation.world import World

SEEDS_EACH = 100
RARE_SEEDS = {"settle_tail": [454], "verdict": [200]}
"""Few seeds show these faults. One that is known to is tried first, to save a minute."""


@pytest.fixture(autouse=True)
def quiet():
    logging.disable()
    yield
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("first", range(0, 300, SEEDS_EACH))
def test_the_promises_hold_through_random_faults(first):
    happened = Counter()
    for seed in range(first, first + SEEDS_EACH):
        world = World(seed)
        try:
            world.run()
        except Exception as error:
            error.add_note(f"replay it with: python -m tests.simulation {seed}")
            raise
        happened += world.happened
    kinds = ["power cut", "clean stop", "damage", "full", "sync fails", "no inodes", "history dropped", "whole history"]
    assert all(happened[kind] >= 5 for kind in kinds), happened
    assert all(happened[kind] for kind in ["commit", "commit resent", "commit refused", "cancel", "state marked"])


def test_a_seed_replays_exactly_in_another_process():
    def digest(hash_seed):
        command = [sys.executable, "-m", "tests.simulation", "7", "3"]
        env = environment(PYTHONHASHSEED=hash_seed)
        return subprocess.run(command, env=env, cwd=Path(__file__).parents[2], capture_output=True, check=True).stdout

    assert digest("1") == digest("2")


@pytest.mark.parametrize(
    ("owner", "method", "broken", "complaint"),
    [
        (LossyDisk, "_sync", lambda *_: None, "before it was synced"),
        (
            Journal,
            "settle_tail",
            lambda *_: None,
            "before it was synced|never delivered|used twice|stored again|none was done|no whole copy",
        ),
        (Instance, "find", lambda *_: None, "stored again|stored twice"),
        (KeyLines, "join", lambda *_: True, "overtook|is held"),
        (Backlog, "give_back", lambda *_: None, "never delivered"),
        (Answers, "find", lambda *_: None, "had counted|refused, and counted|was refused as"),
        (Assessment, "verdict", lambda *_: (set(), False), "is lost|did not count|number of commits"),
    ],
    ids=[
        "no sync",
        "tail not written afresh",
        "no dedup",
        "no order",
        "events dropped",
        "answers forgotten",
        "no marks",
    ],
)
def test_it_catches_a_broken_router(monkeypatch, owner, method, broken, complaint):
    monkeypatch.setattr(owner, method, broken)
    for seed in [*RARE_SEEDS.get(method, ()), *range(1000)]:
        try:
            World(seed).run()
        except AssertionError as error:  # One fault breaks several promises, and the seed decides which comes first.
            if re.search(complaint, str(error)):
                return
    pytest.fail(f"no seed complained of {complaint!r}")
