import asyncio
import os
import shutil
import subprocess

import pytest

from tests.faults.rig import FaultyRouter, Volume
from tests.faults.stopped import prepare


@pytest.fixture
def make_volume(tmp_path):
    volumes = []

    def make(megabytes=64, inodes=16384):
        if os.geteuid() != 0 or not shutil.which("mkfs.ext4"):
            pytest.skip("a real file system needs root and mkfs.ext4")
        volumes.append(Volume(tmp_path, megabytes, inodes))
        try:
            volumes[-1].mount()
        except subprocess.CalledProcessError as error:
            pytest.skip(f"loop devices cannot be mounted here: {error.stderr.decode().strip()}")
        return volumes[-1]

    yield make
    for volume in volumes:
        volume.remove()


@pytest.fixture
def faulty_router(tmp_path, make_volume):
    """Makes routers that are not yet started. It asks for `make_volume` so that they end before the volumes do."""
    routers = []

    def make(**options):
        quick = {"delivery_ack_timeout": "1s", "delivery_retry_first": "10ms"}
        routers.append(FaultyRouter(tmp_path / f"faulty{len(routers)}", **quick | options))
        return routers[-1]

    yield make
    launched = [router for router in routers if router.process]
    for router in launched:
        router.kill()
    for router in launched:
        assert "Traceback" not in router.log, router.log


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(prepare(tmp_path_factory.mktemp("prepared") / "data"))


@pytest.fixture
def stopped(prepared, tmp_path):
    return prepared.copy_to(tmp_path / "data")
