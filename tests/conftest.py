import itertools
import os
import shutil

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import Process, RouterProcess

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI has everything that the tests need, so a skip there means that a test silently did not run."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def no_tardis_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith("TARDIS_")]:
        monkeypatch.delenv(name)


@pytest.fixture
def start_router(tmp_path):
    """Starts routers as `RouterProcess` does, kills them afterwards, and fails if one logged a traceback."""
    routers = []

    def start(**options):
        routers.append(RouterProcess(tmp_path / f"router{len(routers)}", **options))
        return routers[-1].start()

    yield start
    for router in routers:
        router.kill()
    for router in routers:
        assert "Traceback" not in router.log, router.log


@pytest.fixture
def router(start_router):
    return start_router()


@pytest.fixture
def spawn(tmp_path):
    """Starts processes in the test's folder, and kills them afterwards."""
    processes, numbers = [], itertools.count()

    def start(command, env=None, **options):
        processes.append(Process(command, tmp_path, f"process{next(numbers)}", env, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()


@pytest.fixture(scope="session")
def chromium():
    """The path of the system's Chromium."""
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if path is None:
        pytest.skip("Chromium is not installed")
    return path
