"""`python -m tests.simulation FIRST [COUNT]` runs seeds, and stops at the first that fails."""

import logging
import sys
from collections import Counter

from tests.simulation.world import World

first, count = int(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 1
logging.disable()
happened = Counter()
for seed in range(first, first + count):
    world = World(seed)
    try:
        digest = world.run()
    except BaseException:
        print(f"seed {seed} failed", file=sys.stderr)
        raise
    happened += world.happened
print(f"{count} seeds passed; last digest {digest}")
print(", ".join(f"{what}: {times}" for what, times in sorted(happened.items(), key=str) if what))
