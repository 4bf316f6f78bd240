"""The step from the release's directory to today's format ends the same, wherever a kill interrupts it."""

import json
import shutil
import time
from pathlib import Path

from tardis.store import event_file
from tests.faults.stopped import running
from tests.faults.witness import Witness
from tests.harness import until

STORED = Path(__file__).with_name("0.1.0")


def event_files(data):
    return {str(path.relative_to(data)): path.read_bytes() for path in data.glob("events/*/*.json")}


async def opened(data, disk=None):
    """What a router that starts on the directory finds, and the files that it leaves."""
    async with running(data, disk, min_free=0, keep_files=10_000, history="3650d") as engine:
        # A witness copies the whole directory at each write, which takes long.
        await until(lambda: json.loads((data / "head.json").read_text())["filed"], timeout=300)
        await engine.parts.upkeep.examine()
        ledger = engine.parts.ledger
        assert list(ledger.repairs) == [], data
        held = {name: (client.subscription_records(), client.backlog.dead()) for name, client in ledger.clients.items()}
    assert not (data / "clients.json").exists()
    return held, event_files(data)


async def test_the_releases_files_become_readable_wherever_a_kill_falls(tmp_path, monkeypatch):
    ended = json.loads((STORED / "facts.json").read_text())["directory"]["ended"]
    real, ahead = time.time, ended - time.time()
    monkeypatch.setattr(time, "time", lambda: real() + ahead)
    data = shutil.copytree(STORED / "directory", tmp_path / "data")
    before, disk = event_files(data), Witness(data)
    held, files = await opened(data, disk)

    assert files.keys() >= before.keys()
    for name, line in before.items():
        old, (event, _) = json.loads(line), event_file.split(files[name])
        assert event.items() <= old.items() and event["payload"] == old["payload"]
    assert len(disk.copies) > 2 * len(before)
    for copy in disk.copies:
        held_now, files_now = await opened(copy)
        assert held_now == held, copy
        assert {name: event_file.split(files_now[name])[0] for name in before} == {
            name: event_file.split(files[name])[0] for name in before
        }, copy
        shutil.rmtree(copy)
