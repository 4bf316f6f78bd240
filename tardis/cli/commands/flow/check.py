"""`tardis flow check`."""

import os
from typing import Any

import click

from tardis.cli.options import json_option
from tardis.cli.output.text import print_json, say
from tardis.cli.shared.apps import load_app
from tardis.words import some
from tardis_client._program.text import printable
from tardis_client.flows import Flow, FlowError


@click.command()
@click.argument("targets", metavar="FILE|MODULE:APP...", nargs=-1, required=True)
@json_option
def check(targets: tuple[str, ...], as_json: bool) -> None:
    """Check flows, with no router.

    A .toml or .json file is checked by itself. `shop:app` is the variable `app` in shop.py: its flows are checked,
    and so is that it has every function and resource that they name.
    """
    reports = [_report(target) for target in targets]
    for report in reports:
        if as_json:
            print_json(report)
            continue
        for problem in report["problems"]:
            say(problem)
        for flow in report["flows"]:
            about = f"{some(flow['steps'], 'step')}, revision {flow['revision']}"
            click.echo(printable(f"{report['target']}: {flow['flow']} is sound ({about})"))
    if not all(report["ok"] for report in reports):
        raise SystemExit(1)


def _report(target: str) -> dict[str, Any]:
    try:
        flows, problems = _flows(target), []
    except FlowError as error:
        flows, problems = [], error.problems
    sound = [{"flow": flow.name, "revision": flow.revision, "steps": len(flow.steps)} for flow in flows]
    return {"target": target, "ok": not problems, "flows": sound, "problems": problems}


def _flows(target: str) -> list[Flow]:
    _, colon, name = target.rpartition(":")
    if not (colon and name.isidentifier()):
        if target.endswith(".py"):
            module_name = os.path.normpath(target.removesuffix(".py")).replace(os.sep, ".")
            raise FlowError(target, [f"name the module and its App, as in {module_name}:app"])
        return [Flow.load(target)]
    app, flows = load_app(target)
    app.check()
    if not flows:
        raise FlowError(target, ["the app has no flows; add them with app.add"])
    return flows
