"""Flows and runs, as tables or JSON lines."""

import json
from datetime import datetime
from typing import Any

import click

from tardis.cli.api.routers import RouterList
from tardis.cli.output.tables import cell, moment, new_table, terminal
from tardis.cli.output.text import print_json, say
from tardis_client.flows import Activity, App, Request, Run
from tardis_client.flows.runs import STATUSES
from tardis_client.protocol.summaries import summarise

NOT_LISTED = ("props", "history", "activities", "maps", "requests")


async def flows_of(app: App) -> list[dict[str, Any]]:
    flows = await app.flows()
    counts = await app.counts() if flows else {}
    return [
        {"app": app.name, "flow": name, **entry}
        | {"runs": {status: counts.get(f"status={name}/{status}", 0) for status in STATUSES}}
        for name, entry in sorted(flows.items())
    ]


async def all_apps(url: str | None) -> list[str]:
    with RouterList(url) as routers:
        statuses = await routers.each(lambda router: router.get("status"))
    return sorted({client["app"] for status in statuses.values() for client in status["clients"]} - {None})


async def all_flows(url: str | None) -> list[dict[str, Any]]:
    found = []
    for name in await all_apps(url):
        app = App(name, url=url)
        try:
            found += await flows_of(app)
        finally:
            await app.close(grace=0)
    return found


def print_flows(flows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        for flow in flows:
            print_json(flow)
    elif not flows:
        say("There are no flows. An app's worker stores them when it starts.")
    else:
        table = new_table("app", "flow", "revision", *STATUSES)
        for flow in flows:
            is_stream = flow["mode"] == "stream"
            marks = ["stream"] * is_stream + [mark for mark in ("drawn", "stopped", "retired") if flow.get(mark)]
            name = " ".join([flow["flow"], *(f"({mark})" for mark in marks)])
            counts = ["-" if is_stream else f"{count:,}" for count in flow["runs"].values()]
            table.add_row(*map(cell, (flow["app"], name, flow["revision"], *counts)))
        terminal().print(table)


def print_runs(runs: list[Run], as_json: bool) -> None:
    if as_json:
        for run in runs:
            print_whole({name: value for name, value in run.as_dict().items() if name not in NOT_LISTED})
    elif not runs:
        say("There are no such runs.")
    else:
        table = new_table("flow", "key", "status", "at", "updated", "error")
        for run in runs:
            texts = (run.flow, run.key, _standing(run), ", ".join(run.steps), _when(run.updated_at))
            table.add_row(*map(cell, (*texts, summarise(run.error or ""))))
        terminal().print(table)


def print_run(run: Run, as_json: bool) -> None:
    if as_json:
        print_whole(run.as_dict())
        return
    console, at = terminal(), f" at {', '.join(run.steps)}" if run.steps else ""
    console.print(cell(f"{run.flow} {run.key}: {_standing(run)}{at}", "bold"))
    props = json.dumps(run.props, ensure_ascii=False)
    facts = [("revision", run.revision), ("error", run.error), ("props", props)]
    facts += [("map", f"{each.step}: {each.done:,} of {each.count:,} items done") for each in run.maps or ()]
    facts += [("now", _doing(each)) for each in run.activities or () if each.item is None or each.state != "running"]
    for name, value in [*facts, *(("request", _asked(each)) for each in run.requests or ())]:
        if value:
            console.print(cell(f"{name:10}{value}"), soft_wrap=True)
    table, expected = new_table("time", "what", "step", "detail"), 0
    for entry in run.history or ():
        if entry.number > expected:
            table.add_row("", "...", "", f"{entry.number - expected:,} entries are no longer kept")
        table.add_row(*map(cell, (_when(entry.at), entry.what, entry.step or "", entry.detail or "")))
        expected = entry.number + 1
    console.print()
    console.print(table)


def _standing(run: Run) -> str:
    """Its status, with the steps whose effect may have outlasted it."""
    left = {"not undone": run.not_undone, "in doubt": run.in_doubt}
    notes = ["undoing"] * run.undoing + [f"{words}: {', '.join(steps)}" for words, steps in left.items() if steps]
    return f"{run.status} ({'; '.join(notes)})" if notes else run.status


def _doing(activity: Activity) -> str:
    part = " (its undo)" if activity.is_undo else "" if activity.item is None else f" (item {activity.item})"
    state = f"waits for a worker that has {activity.function}" if activity.state == "no_worker" else activity.state
    signals = f" for {' or '.join(activity.signals)}" if activity.signals else ""
    due = f" {'at' if activity.state == 'retrying' else 'until'} {_when(activity.due)}" if activity.due else ""
    return f"{activity.step}{part}: {state}{signals}{due}"


def _asked(request: Request) -> str:
    outcomes = {"queued": "waits for a worker", "done": request.code, "refused": f"refused: {request.message}"}
    return f"{_when(request.at)}  {' '.join(filter(None, (request.kind, request.name)))}: {outcomes[request.state]}"


def print_whole(run: dict[str, Any]) -> None:
    """Properties may hold integers that are too large for orjson. In ASCII, every control character is an escape."""
    click.echo(json.dumps(run, separators=(",", ":")))


def _when(time: datetime) -> str:
    return moment(time.isoformat())
