"""`make soak`: a real router, publishers and workers, killed and frozen at random. It fails if an event is lost."""

import argparse
import itertools
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

from tests.faults.payloads import is_intact
from tests.harness import Process, RouterProcess, wait_for

CLIENT_IDS = ("billing", "mail")
SETTINGS = {
    # Small and short, so that segments roll, history goes and frozen nodes are dropped many times in a run.
    "storage_history_size": "2MiB",
    "storage_keep_files": 500,
    "delivery_heartbeat": "500ms",
    "delivery_node_timeout": "2s",
    "delivery_reconnect_grace": "1s",
    "delivery_ack_timeout": "3s",
    "delivery_retry_first": "100ms",
    "delivery_retry_max": "1s",
}
LONGEST_FREEZE = 4


class Soak:
    def __init__(self, folder, rate, seed):
        self.folder, self.random = Path(folder), Random(seed)
        self.router = RouterProcess(folder, **SETTINGS)
        self.roles = {f"{name}{n}": ["work", name] for name in CLIENT_IDS for n in (1, 2)}
        self.roles |= {f"shop{n}": ["publish", "{life}", str(rate / 2)] for n in (1, 2)}
        self.running, self.thaw_at, self.blows = {}, {}, Counter()
        self._lives = itertools.count()

    def run(self, seconds):
        try:
            self._start("router")
            for client_id in CLIENT_IDS:
                self.router.pull(client_id, "order.*")
            for name in self.roles:
                self._start(name)
            wait_for(lambda: self._noted("shop"))
            self._strike_for(seconds)
            self._heal()
        finally:
            for process in self.running.values():
                process.kill()
        return self._count()

    def _start(self, name):
        self.thaw_at.pop(name, None)
        if name == "router":
            self.running[name] = self.router.start().process
            return
        life = f"{name}.{next(self._lives)}"
        command = [sys.executable, "-m", "tests.faults.actors", *(part.format(life=life) for part in self.roles[name])]
        env = {"TARDIS_URL": self.router.url, "PYTHONPATH": str(Path(__file__).parents[2])}
        self.running[name] = Process(command, self.folder, life, env)

    def _strike_for(self, seconds):
        deadline, turns = time.monotonic() + seconds, []
        while time.monotonic() < deadline:
            time.sleep(self.random.uniform(0.2, min(2, seconds / 6)))
            self._thaw(time.monotonic())
            turns = turns or [*self.random.sample(list(self.roles), 3), "router"]
            name = turns.pop()
            process = self.running[name]
            assert process.popen.poll() is None, f"{name} ended by itself:\n{process.stderr}"
            killed = self.random.random() < 0.6 or not self.blows
            role = name if name == "router" else self.roles[name][0] + "er"
            self.blows[f"{role} {'kills' if killed else 'freezes'}"] += 1
            if killed:
                process.kill()
                self._start(name)
            else:
                process.send(signal.SIGSTOP)
                self.thaw_at[name] = time.monotonic() + self.random.uniform(0.1, LONGEST_FREEZE)

    def _thaw(self, now):
        for name in [name for name, when in self.thaw_at.items() if when <= now]:
            self.running[name].send(signal.SIGCONT)
            del self.thaw_at[name]

    def _heal(self):
        for name in self.roles:
            if name.startswith("shop"):
                self.running[name].kill()
        self._thaw(float("inf"))
        with suppress(AssertionError):  # What is still pending then is counted as lost.
            wait_for(lambda: not self.router.status()["totals"]["pending"], timeout=90)

    def _noted(self, name):
        """A line that a kill cut short has no line break, and is left out."""
        lines = (line for path in self.folder.glob(f"{name}*.out") for line in path.read_text().split("\n")[:-1])
        return [tuple(line.split(" ", 1)) for line in lines]

    def _count(self):
        return tally(self._noted("shop"), [self._noted(name) for name in CLIENT_IDS]) | dict(sorted(self.blows.items()))


def tally(acked, deliveries):
    """Each is a list of (seq, payload); `deliveries` has one for each client id."""
    seen = set(acked).union(*deliveries)
    return {
        "acked": len(acked),
        "delivered": sum(len(set(handled)) for handled in deliveries),
        "lost": sum(len(set(acked) - set(handled)) for handled in deliveries),
        "repeated": sum(len(handled) - len(set(handled)) for handled in deliveries),
        "altered": sum(not is_intact(payload) for _, payload in seen),
        "stored twice": len(seen) - len({payload for _, payload in seen}),
        "seqs used twice": len(seen) - len({seq for seq, _ in seen}),
    }


def passed(counts):
    return counts["acked"] > 0 and not any(
        counts[bad] for bad in ("lost", "altered", "stored twice", "seqs used twice")
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--rate", type=float, default=200, help="events a second")
    parser.add_argument("--seed", type=int, default=Random().randrange(10**6))
    options = parser.parse_args()
    print(f"{options.seconds:g} s, {len(CLIENT_IDS)} client ids, seed {options.seed}", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="tardis-soak-") as folder:
        counts = Soak(folder, options.rate, options.seed).run(options.seconds)
        if not passed(counts):
            print(f"the files are kept in {Path(folder).rename(folder + '-failed')}", file=sys.stderr)
    for name, count in counts.items():
        print(f"{name:18}{count:10,}")
    return int(not passed(counts))


if __name__ == "__main__":
    sys.exit(main())
