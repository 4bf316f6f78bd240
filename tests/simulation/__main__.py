"""`python -m tests.simulation FIRST [COUNT]` runs seeds of all the simulations, and stops at the first that fails."""

import hashlib
import logging
import sys
from collections import Counter

from tests.simulation.library.options import OptionsWorld
from tests.simulation.library.world import LibraryWorld
from tests.simulation.queue.world import QueueWorld
from tests.simulation.world import World

first, count = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 1
logging.disable()
for name, kind in [("router", World), ("library", LibraryWorld), ("queue", QueueWorld), ("options", OptionsWorld)]:
    happened, digest = Counter(), hashlib.sha256()
    for seed in range(first, first + count):
        world = kind(seed)
        try:
            digest.update(world.run().encode())
        except BaseException:
            print(f"{name}: seed {seed} failed", file=sys.stderr)
            raise
        happened += world.happened
    print(f"{name}: {count} seeds passed; digest {digest.hexdigest()}")
    print(", ".join(f"{what}: {times}" for what, times in sorted(happened.items(), key=str) if what))
