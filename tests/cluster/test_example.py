import os
import re
import signal
import subprocess
import sys

import pytest

from tests.guides import ROOT
from tests.harness import TARDIS, environment, wait_for
from tests.postgres import find_programs


@pytest.mark.skipif(not find_programs(), reason="PostgreSQL is not installed")
def test_one_command_starts_shards_with_standbys_that_outlast_their_leaders(spawn):
    example = spawn([sys.executable, ROOT / "examples/cluster/run.py"], {"PYTHONDONTWRITEBYTECODE": "1"})
    try:
        url = wait_for(lambda: re.search(r"TARDIS_URL='(.*)'\n(?s:.*)tardis status", example.stdout), timeout=60)[1]
        leaders = re.findall(r"leads, as process (\d+)", example.stdout)
        assert (len(leaders), example.stdout.count("stands by")) == (2, 2)
        for leader in leaders:
            os.kill(int(leader), signal.SIGKILL)
        for command in re.findall(r"^  tardis (.*)", example.stdout, re.MULTILINE):
            done = subprocess.run(
                [*TARDIS, *command.split()], env=environment(TARDIS_URL=url), capture_output=True, text=True
            )
            assert done.returncode == 0, done.stderr
        assert re.findall(r"shard (\d) of 2 +\d+ +(\d+)", done.stdout) == [("0", "1"), ("1", "1")]
        wait_for(lambda: "billed ada for teapot" in example.stdout and "billed grace for mug" in example.stdout)
    finally:
        assert example.stop(signal.SIGINT) == 0, example.stdout + example.stderr
    assert "Traceback" not in example.stderr
