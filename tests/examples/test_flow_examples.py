import shlex
import sys

import pytest

from tests.guides import ROOT
from tests.harness import PATIENCE, wait_for

FOLDER = ROOT / "examples/flows"


def test_the_tests_that_come_with_the_examples_pass(spawn):
    tests = spawn([sys.executable, "-m", "pytest", "-p", "no:schemathesis", "-c", "/dev/null", "--rootdir=.", FOLDER])
    assert tests.popen.wait(3 * PATIENCE) == 0, tests.stdout


@pytest.mark.parametrize(
    ("script", "prints"),
    [("orders.py", "reserve lamp, charge 40, reserve piano, release piano"), ("checksums.py", "/words.py\n")],
)
def test_an_example_runs_with_one_command(router, spawn, script, prints):
    example = spawn([sys.executable, FOLDER / script], {"TARDIS_URL": router.url})
    assert example.popen.wait(PATIENCE) == 0, example.stderr
    assert prints in example.stdout


def test_the_approval_ends_on_the_command_that_it_prints(router, spawn):
    example = spawn([sys.executable, FOLDER / "approvals.py"], {"TARDIS_URL": router.url})
    wait_for(lambda: "tardis flow" in example.stdout)
    assert router.cli(*shlex.split(example.stdout.splitlines()[-1])[1:]).returncode == 0
    assert example.popen.wait(PATIENCE) == 0, example.stderr
    assert example.stdout.splitlines()[-1].startswith("done")
