import fcntl
import itertools
import os
import shutil

import pytest

from tests.guides import blocks
from tests.install.commands import CLONE
from tests.nodejs.rig import LIBRARY, PRELUDE, Program, require_node, run


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    """A folder with a `clone` of the library, and a `project` that was empty until the guide's commands ran in it.

    The workers of one xdist run share it.
    """
    require_node()
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "nodejs"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            shutil.rmtree(folder, ignore_errors=True)
            built = shutil.ignore_patterns("node_modules", "dist", "*.tgz")
            shutil.copytree(LIBRARY, folder / "clone/client/node", ignore=built)
            (folder / "project").mkdir()
            (folder / "project/package.json").write_text("{}")
            [commands] = blocks("docs/guides/nodejs.md", "sh")
            run(folder / "project", "bash", "-e", "-c", commands.code.replace(CLONE, str(folder / "clone")))
            (folder / "done").touch()
    return folder


@pytest.fixture
def project(installed, tmp_path):
    """The test's folder, in which the installed library can be imported."""
    (tmp_path / "node_modules").symlink_to(installed / "project/node_modules")
    return tmp_path


@pytest.fixture
def node(project, spawn, name):
    """Starts a program, as in `node(router.url, code)`. The code follows `PRELUDE`, and its `NAME` is `name`."""
    numbers = itertools.count()

    def start(url, code, **env):
        script = project / f"program{next(numbers)}.mjs"
        script.write_text(PRELUDE + code)
        return Program(spawn(["node", script], {"TARDIS_URL": url, "NAME": name} | env), project)

    return start
