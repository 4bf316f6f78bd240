import pytest

from benchmarks.cases import flows as cases
from benchmarks.cases.rig import Options
from benchmarks.flows import compare, postgres


async def test_without_postgresql_dbos_is_left_out_by_name(monkeypatch):
    monkeypatch.setattr(postgres, "programs", lambda: None)
    monkeypatch.setattr(compare, "TARDIS", compare.TARDIS._replace(at_once=4))
    results = await compare.measure(1, 0.1)
    [row] = results["engines"]
    assert row["runs"] > 0
    assert results["ratio"] is None
    assert "DBOS is left out" in compare.markdown(results)


@pytest.mark.parametrize("case", [cases.wide, cases.waiting])
async def test_a_case_of_flows_gives_a_row_for_the_router_and_one_for_the_worker(case):
    router, worker = [
        row async for row in case(Options(seconds=0.02, rounds=1, pending=0, minutes=0, rate=0, steps=100))
    ]
    assert "router" in router.what + router.unit
    assert "worker" in worker.what + worker.unit
