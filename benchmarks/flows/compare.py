"""Rounds of both engines, and their table."""

import asyncio
import json
import os
import statistics
import sys
from collections.abc import Awaitable, Callable
from importlib import metadata, util
from pathlib import Path
from subprocess import PIPE
from typing import Any, NamedTuple

from benchmarks import report
from benchmarks.flows import postgres
from benchmarks.server import Server, new_server
from benchmarks.systems import tardis
from tardis.cli.commands.bench.driver import LoadFailed
from tardis.cli.output.text import say
from tardis.words import some

ROOT = Path(__file__).parents[2]
TARGET = 6.0


class Engine(NamedTuple):
    label: str
    module: str
    at_once: int
    start: Callable[[Server], Awaitable[dict[str, str]]]
    """Starts its server, and gives the variables by which the worker finds it."""
    versions: Callable[[], str]


async def _router(server: Server) -> dict[str, str]:
    return {"TARDIS_URL": str((await tardis.start(server)).url)}


async def _database(server: Server) -> dict[str, str]:
    return {"DATABASE_URL": await postgres.start(server)}


def _dbos_versions() -> str:
    return f"dbos {metadata.version('dbos')}, PostgreSQL {postgres.version()}"


TARDIS = Engine("Tardis, defaults", "benchmarks.flows.on_tardis", 256, _router, tardis.version)
DBOS = Engine("DBOS", "benchmarks.flows.on_dbos", 8, _database, _dbos_versions)


def why_no_dbos() -> str | None:
    if util.find_spec("dbos") is None:
        return "the Python package dbos is not installed"
    return None if postgres.programs() else "PostgreSQL is not installed"


async def one_round(engine: Engine, seconds: float) -> dict[str, float]:
    with new_server() as server:
        command = [sys.executable, "-m", engine.module, str(seconds), str(engine.at_once)]
        env = os.environ | await engine.start(server)
        worker = await asyncio.create_subprocess_exec(*command, cwd=ROOT, env=env, stdin=PIPE, stdout=PIPE)
        failed = LoadFailed(f"{engine.label}: its worker failed, as it says above")
        try:
            if not await worker.stdout.readline():
                raise failed
            os.sync()
            before = server.cpu()
            worker.stdin.write(b"\n")
            line = await worker.stdout.readline()
            await server.quiet()
            cpu = server.cpu() - before
            await worker.communicate(b"\n")
            if worker.returncode:
                raise failed
        finally:
            if worker.returncode is None:
                worker.kill()
                await worker.wait()
    done = json.loads(line)
    return {
        "runs": done["runs"],
        "runs_per_second": done["runs"] / done["seconds"],
        "server_cpu_us": cpu / done["runs"] * 1e6,
        "worker_cpu_us": done["cpu"] / done["runs"] * 1e6,
    }


async def measure(rounds: int, seconds: float, dbos_threads: int = DBOS.at_once) -> dict[str, Any]:
    if why := why_no_dbos():
        say(f"DBOS is left out: {why}")
    engines = [TARDIS] if why else [TARDIS, DBOS._replace(at_once=dbos_threads)]
    done: dict[Engine, list[dict[str, float]]] = {engine: [] for engine in engines}
    for number in range(rounds):
        for engine in list(done)[:: -1 if number % 2 else 1]:
            done[engine].append(result := await one_round(engine, seconds))
            say(f"round {number + 1} of {rounds}  {engine.label:30} {result['runs_per_second']:9,.0f} runs/s")
    rows = [
        {"label": engine.label, "at_once": engine.at_once, "versions": engine.versions(), "rounds": results}
        | {name: statistics.median(result[name] for result in results) for name in results[0]}
        for engine, results in done.items()
    ]
    ratio = None if why else rows[0]["runs_per_second"] / rows[1]["runs_per_second"]
    return {"rounds": rounds, "seconds": seconds, "engines": rows, "ratio": ratio, "dbos_left_out": why}


def markdown(results: dict[str, Any]) -> str:
    headings = ["Three-step flow", "Runs/s", "Range", "CPU µs/run", "Runs at once", "Versions"]
    method = (
        f"Median of {some(results['rounds'], 'round')} of {results['seconds']:g} s. One worker process starts the runs "
        "and does their steps.\nA run counts from its start until that process knows of its end, and each was read "
        "back and checked.\nCPU is that of server / worker. Both servers sync before they answer."
    )
    verdict = f"- DBOS is left out: {results['dbos_left_out']}."
    if ratio := results["ratio"]:
        met = "met" if ratio >= TARGET else "**missed**"
        verdict = f"- Tardis to DBOS: {ratio:.2f}{report.TIMES}; the target is {TARGET} or more: {met}."
    return "\n\n".join([report.table([headings, *map(_cells, results["engines"])], range(1, 5)), method, verdict])


def _cells(row: dict[str, Any]) -> list[str]:
    rates = [each["runs_per_second"] for each in row["rounds"]]
    return [
        row["label"],
        f"{row['runs_per_second']:,.0f}",
        f"{min(rates):,.0f} to {max(rates):,.0f}",
        f"{row['server_cpu_us']:,.0f} / {row['worker_cpu_us']:,.0f}",
        str(row["at_once"]),
        row["versions"],
    ]
