import asyncio
import itertools
import os
import shutil
import signal

import pytest
from hypothesis import HealthCheck, settings

from tardis_client import Client
from tests.harness import Process, RouterProcess
from tests.postgres import postgres  # noqa: F401 (a fixture)

_names = itertools.count()

# A shell has its background jobs ignore Ctrl-C, and every process that a test starts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


LONG = (
    "tests/benchmarks/",
    "tests/cli/test_bench.py",
    "tests/cli/test_demo.py",
    "tests/cli/test_flow.py::test_a_file_is_deployed",
    "tests/cli/test_publish_file.py",
    "tests/cli/test_worker_deadline.py::test_a_process_that_cannot_end_itself",
    "tests/cli/test_worker_deadline.py::test_a_second_signal",
    "tests/cli/test_worker_deadline.py::test_one_signal",
    "tests/cli/test_worker_in_production.py",
    "tests/client/flows/test_builtin_effects.py::test_sql_takes_a_pool",
    "tests/client/flows/test_drawn.py",
    "tests/client/flows/test_faults.py::test_a_thousand_sagas",
    "tests/client/flows/test_requests.py::test_a_web_view",
    "tests/client/integrations/test_greenlets.py::test_a_forked_child",
    "tests/client/integrations/test_greenlets.py::test_gunicorns",
    "tests/client/test_windows.py::test_the_type_checker",
    "tests/cluster/",
    "tests/examples/",
    "tests/faults/test_damage.py",
    "tests/faults/test_full_disk.py",
    "tests/faults/test_history.py",
    "tests/faults/test_power_cuts.py",
    "tests/faults/test_soak.py",
    "tests/nodejs/",
    "tests/operations/test_plans_over_restarts.py",
    "tests/options/test_processes.py",
    "tests/outbox/",
    "tests/releases/test_migration.py",
    "tests/server/failover/",
    "tests/simulation/test_library.py::test_it_catches",
    "tests/simulation/test_options.py::test_every_lease_keeps_the_rules_and_nothing_waits_without_a_reason[12]",
    "tests/simulation/test_options.py::test_it_catches",
    "tests/simulation/test_simulation.py::test_a_seed_replays_exactly",
    "tests/simulation/test_simulation.py::test_it_catches",
    "tests/simulation/test_simulation.py::test_the_promises_hold_through_random_faults[100]",
    "tests/simulation/test_simulation.py::test_the_promises_hold_through_random_faults[200]",
    "tests/store/test_state_on_disk.py",
    "tests/stories/test_long_history.py",
    "tests/test_guides.py",
    "tests/testing/test_fixture.py::test_a_project_gets_the_fixture",
    "tests/testing/test_own_module.py",
    "tests/web/page/",
    "tests/web/test_bad_peers.py",
    "tests/web/test_openapi.py::test_generated_requests",
    "tests/web/test_parsing.py::test_a_running_router",
)


def pytest_itemcollected(item):
    if item.nodeid.startswith(LONG):
        item.add_marker(pytest.mark.long)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI has everything that the tests need, so a skip there means that a test silently did not run."""
    report = yield
    # A lone surrogate in a captured log would end the whole run, since xdist can send only UTF-8.
    report.sections = [(title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections]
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


@pytest.fixture(scope="module")
def shared_router(request, tmp_path_factory):
    """One router for a module, with the module's `SETTINGS`. Its tests keep apart by using `name`."""
    router = RouterProcess(tmp_path_factory.mktemp("router"), **getattr(request.module, "SETTINGS", {})).start()
    yield router
    router.kill()
    assert "Traceback" not in router.log, router.log


@pytest.fixture
def name():
    """A client id, or an event type, that no other test uses."""
    return f"t{next(_names)}x"


@pytest.fixture
async def clients():
    """Makes library clients, as in `clients(router, "billing")`, and closes them afterwards."""
    made = []

    def make(router, client_id, **options):
        made.append(Client(client_id, url=router.url, **options))
        return made[-1]

    yield make
    await asyncio.gather(*(client.close(grace=0) for client in made))
