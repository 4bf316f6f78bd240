"""The linter and the type checker, on the console's JavaScript."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


def npm(*arguments):
    done = subprocess.run(["npm", "--silent", *arguments], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.skipif(shutil.which("npm") is None, reason="npm is not installed")
def test_new_scripts_pass_the_linter_and_the_type_checker():
    npm("ci", "--no-audit", "--no-fund")
    linted = [Path(report["filePath"]) for report in json.loads(npm("run", "lint", "--", "--format", "json"))]
    assert ROOT / "tardis/web/page/views/schedules.js" in linted
    assert [path for path in linted if not path.read_text().startswith("// @ts-check\n")] == []
    npm("run", "types")
