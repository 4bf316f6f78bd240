"""`make backlog`: how long a router with a million pending events takes to serve after a kill, and its memory."""

import argparse
import tempfile
import threading
import time

from tests.faults.rig import memory_of
from tests.harness import RouterProcess

BATCH = 1000


def timed(call, *arguments):
    began = time.monotonic()
    call(*arguments)
    return time.monotonic() - began


def fill(router, count, size):
    """Returns the longest that `/livez` took meanwhile, checkpoints included."""
    done, waits = threading.Event(), [0]

    def probe():
        while not done.wait(0.02):
            waits.append(timed(router.call, "/livez"))

    prober = threading.Thread(target=probe)
    prober.start()
    try:
        for _ in range(count // BATCH):
            router.call("/v1/events", [{"type": "order.placed", "payload": "x" * size}] * BATCH)
    finally:
        done.set()
        prober.join()
    return max(waits)


def measure(folder, count, size, event_files):
    router = RouterProcess(folder, storage_event_files=event_files).start()
    try:
        router.pull("away", "order.*")
        empty, stall = memory_of(router.process), fill(router, count, size)
        router.kill()
        began = time.monotonic()
        [first] = router.start().pull("away", "order.*")
        serving = time.monotonic() - began
        assert (first["seq"], first["payload"]) == (1, "x" * size)
        return {
            "pending after the restart": router.counts("away")["pending"],
            "seconds to the first delivery": serving,
            "progress lines logged": router.log.count("reading "),
            "slowest of 100 publishes then, s": max(timed(router.publish, "other") for _ in range(100)),
            "slowest /livez while filling, s": stall,
            "resident when empty, MiB": empty,
            "resident after the restart, MiB": memory_of(router.process),
            "its peak, MiB": memory_of(router.process, "VmHWM"),
        }
    finally:
        router.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--no-event-files", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="tardis-backlog-") as temporary:
        for name, figure in measure(temporary, options.count, 256, not options.no_event_files).items():
            print(f"{name:36}{round(figure, 2):12,}")
