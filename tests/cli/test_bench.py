import json
import os
import signal

import pytest

from tardis.web.access import token_hash
from tests.harness import PATIENCE, wait_for

QUICK = ("bench", "--seconds", "0.2")
ADMIN = "an-admin-token-for-tests"


def ids(router):
    return [client["id"] for client in router.status()["clients"]]


def under_way(router):
    return wait_for(lambda: router.status()["totals"]["acked"])


def test_it_measures_and_leaves_other_ids_as_they_were(router):
    router.pull("billing", "invoice.*")
    router.publish("invoice.paid")
    before = router.counts("billing")
    done = router.cli(*QUICK, "--json", "--payload", "1KiB", "--concurrency", "8")
    assert (done.returncode, done.stderr) == (0, "")
    result = json.loads(done.stdout)
    assert (result["payload_bytes"], result["concurrency"], result["cut_short"]) == (1024, 8, False)
    assert 0 < result["latency_p50_ms"] <= result["latency_p99_ms"]
    assert [name for name in ids(router) if "bench" in name] == []
    assert router.counts("billing")["pending"] == before["pending"] == 1
    assert len(router.call("/v1/events?limit=1")["events"][0]["payload"]) == 1024
    assert router.publish("next")["seq"] == 2 + result["events"] + result["latency_events"]


def test_it_sends_nothing_if_a_real_subscriber_would_get_it(router, one_line):
    router.pull("audit", "*")
    assert "'audit' subscribes to '*'" in one_line(router.cli(*QUICK))
    assert ids(router) == ["audit"]
    assert router.counts("audit")["pending"] == 0


def test_it_stops_when_a_real_subscriber_appears(router, tardis):
    bench = tardis(router, "bench", "--seconds", "300")
    under_way(router)
    router.pull("audit", "*", since="now")
    assert bench.popen.wait(PATIENCE) == 1
    assert "another client id began to get the events" in bench.stderr
    assert ids(router) == ["audit"]


def test_ctrl_c_removes_its_ids(router, tardis):
    bench = tardis(router, "bench", "--seconds", "300", start_new_session=True)
    under_way(router)
    os.killpg(bench.popen.pid, signal.SIGINT)
    assert bench.popen.wait(PATIENCE) == 1
    assert (bench.stdout, bench.stderr.strip(), ids(router)) == ("", "Aborted!", [])


def test_its_processes_end_when_it_is_killed(router, tardis):
    bench = tardis(router, "bench", "--seconds", "300")
    under_way(router)
    bench.kill()
    wait_for(lambda: router.status()["totals"]["nodes"] == 0)


def test_a_payload_that_the_router_refuses_is_one_line_and_leaves_nothing(router, one_line):
    assert "limits.payload" in one_line(router.cli(*QUICK, "--payload", "2MiB"))
    assert ids(router) == []


def test_a_token_must_view_and_is_told_what_it_could_not_remove(start_router, one_line):
    rights = "".join(f'{right} = ["tardis-bench-*"]\n' for right in ("clients", "publish", "subscribe"))
    toml = "".join(
        f'[[auth.tokens]]\nname = "{name}"\nhash = "{token_hash(name)}"\nview = {view}\n{rights}'
        for name, view in (("blind", "false"), ("viewer", "true"))
    )
    router = start_router(toml=toml, token=ADMIN, auth_admin_token=ADMIN)
    assert "use a token with `view`" in one_line(router.cli(*QUICK, env={"TARDIS_TOKEN": "blind"}))
    assert ids(router) == []

    done = router.cli(*QUICK, env={"TARDIS_TOKEN": "viewer"})
    assert done.returncode == 0
    assert [line.split()[0] for line in done.stdout.splitlines()] == ["throughput", "latency"]
    assert len(ids(router)) == 2
    for line in done.stderr.splitlines():
        assert router.cli(*line.split("`")[1].split()[1:]).returncode == 0
    assert ids(router) == []


@pytest.mark.parametrize("option", ["--seconds=0", "--seconds=nan", "--seconds=2h", "--payload=3", "--payload=big"])
def test_a_bad_option_is_named(shared, one_line, option):
    assert option.partition("=")[0] in one_line(shared.cli("bench", option))
