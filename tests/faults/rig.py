"""Real file systems to cut the power to, routers whose disk misbehaves, and load to put on them."""

import itertools
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

from tests.faults.payloads import is_intact, payload_for
from tests.harness import RouterProcess, wait_for

LAUNCHER = [sys.executable, str(Path(__file__).with_name("launcher.py"))]


def run(*command):
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


class Volume:
    """An ext4 image on a loop device. Unmounting it detaches the device."""

    def __init__(self, folder, megabytes, inodes):
        self.path, self._image = folder / "volume", folder / "volume.img"
        self.mounted = False
        self.path.mkdir()
        options = ["-b", 4096, "-m", 0, "-N", inodes, "-E", "lazy_itable_init=0,lazy_journal_init=0"]
        run("mkfs.ext4", "-q", *options, self._image, f"{megabytes}M")

    def mount(self):
        run("mount", "-o", "loop,commit=300", self._image, self.path)
        self.mounted = True

    def cut_power(self):
        """A copy of the image, taken while it is mounted, lacks whatever was not synced."""
        survivor = self._image.with_suffix(".cut")
        run("cp", self._image, survivor)
        self.unmount()
        survivor.replace(self._image)
        self.mount()

    def unmount(self):
        if self.mounted:
            run("umount", self.path)
            self.mounted = False

    def remove(self):
        self.unmount()
        self._image.unlink()


class FaultyRouter(RouterProcess):
    def __init__(self, folder, **options):
        super().__init__(folder, command=LAUNCHER, **options)
        self.set_fault()

    def set_fault(self, **fault):
        (self.folder / "fault.tmp").write_text(json.dumps(fault))
        (self.folder / "fault.tmp").replace(self.folder / "fault.json")

    def wait_for_death(self):
        wait_for(lambda: self.process.popen.poll() is not None)
        assert self.process.popen.returncode == -9, self.log


class Traffic:
    """Publishes over HTTP, and remembers what was acked and delivered, across the router's lives.

    The id `busy` takes every event as it comes. `away` subscribes to one in ten, and takes them only at the end.
    """

    def __init__(self, router, size=128):
        self.router = router
        self.acked = {}  # payload -> receipt
        self.refused = []  # (status, code, payloads)
        self.delivered = {"busy": {}, "away": {}}  # payload -> seq
        self._size = size
        self._numbers = itertools.count()
        self._types = {"busy": "order.*", "away": "order.rare"}
        for client_id, pattern in self._types.items():
            router.pull(client_id, pattern)

    def publish(self, count=10):
        """Returns the HTTP status."""
        events = [
            {"type": "order.common" if n % 10 else "order.rare", "payload": payload_for(str(n), self._size)}
            for n in itertools.islice(self._numbers, count)
        ]
        payloads = [event["payload"] for event in events]
        status, answer = self.router.request("/v1/events", events)
        if status == 200:
            self.acked.update(zip(payloads, answer, strict=True))
        else:
            self.refused.append((status, answer["error"]["code"], payloads))
        return status

    def take(self, client_id="busy", most=200):
        """Returns the HTTP status of the last request."""
        pull = {"types": [self._types[client_id]], "max": most, "wait": 0.1}
        status, answer = self.router.request(f"/v1/clients/{client_id}/pull", pull)
        if status == 200 and (events := answer["events"]):
            self.delivered[client_id].update((event["payload"], event["seq"]) for event in events)
            status, _ = self.router.request(f"/v1/clients/{client_id}/ack", {"leases": [e["lease"] for e in events]})
        return status

    @contextmanager
    def flowing(self, *, taking=True):
        stop = threading.Event()

        def repeat(step):
            while not stop.wait(0.005):
                try:
                    step()
                except (OSError, HTTPException, ValueError):  # The router died, perhaps in the middle of an answer.
                    continue

        steps = [self.publish, self.publish] + [self.take] * taking
        threads = [threading.Thread(target=repeat, args=[step]) for step in steps]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            stop.set()
            for thread in threads:
                thread.join()

    def wait_for_acks(self, more):
        wanted = len(self.acked) + more
        wait_for(lambda: len(self.acked) >= wanted)

    def drain(self, *client_ids):
        for client_id in client_ids or self.delivered:
            wait_for(lambda c=client_id: self.take(c, 1000) and not self.router.counts(c)["pending"])

    def lost(self):
        return [
            (client_id, receipt["seq"])
            for payload, receipt in self.acked.items()
            for client_id in receipt["subscribers"]
            if self.delivered[client_id].get(payload) != receipt["seq"]
        ]

    def verify(self):
        self.drain()
        assert self.acked and self.lost() == []
        seqs = {payload: receipt["seq"] for payload, receipt in self.acked.items()} | self.delivered["busy"]
        assert len(set(seqs.values())) == len(seqs), "a seq was used twice"
        assert all(map(is_intact, [*self.delivered["busy"], *self.delivered["away"]]))
        not_stored = {payload for status, _, payloads in self.refused if status == 507 for payload in payloads}
        assert not not_stored & seqs.keys(), "an event that was refused as not stored was delivered"


def memory_of(process, field="VmRSS"):
    """In MiB."""
    return int(Path(f"/proc/{process.popen.pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def journal_size(router):
    """As it is on the disk."""
    size = 0
    for segment in (router.data / "journal").iterdir():
        with suppress(FileNotFoundError):
            size += segment.stat().st_size
    return size


def count_event_files(data):
    return sum(len(names) for _, _, names in os.walk(data / "events"))


def flip(path, offset=None):
    data = bytearray(path.read_bytes())
    data[len(data) // 2 if offset is None else offset] ^= 0x04
    path.write_bytes(data)


def flip_record(data, text):
    """Damage the newest journal record that holds the text."""
    segment = max(path for path in (data / "journal").iterdir() if text.encode() in path.read_bytes())
    flip(segment, segment.read_bytes().rindex(text.encode()))
    return segment


def event_file(data, seq):
    return next(data.glob(f"events/{seq // 100:010d}/{seq % 100:02d}.json"))


def repairs(router):
    return router.status()["repairs"]
