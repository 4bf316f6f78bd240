"""Runs the chosen cases, and prints and saves their rows."""

import json
from contextlib import aclosing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click

from benchmarks import machine, report
from benchmarks.cases import bystanders, flows, growth, steady, stories, traffic
from benchmarks.cases.options import each_option, limited_backlog, promptness
from benchmarks.cases.outbox import outbox
from benchmarks.cases.rig import Options, Row
from benchmarks.systems import tardis
from benchmarks.trial import run
from tardis.cli.output.text import say

CASES = {
    "fan-out": traffic.fan_out,
    "keys": traffic.keys,
    "large": traffic.large,
    "http": traffic.http,
    "options": each_option,
    "limited": limited_backlog,
    "promptness": promptness,
    "outbox": outbox,
    "causes": stories.causes,
    "search": stories.search,
    "connections": bystanders.connections,
    "console": bystanders.console,
    "absent": growth.million,
    "million": growth.million,
    "backlog": growth.backlog,
    "ids": growth.ids,
    "types": growth.types,
    "patterns": growth.patterns,
    "catch-ups": growth.catch_ups,
    "remembered": growth.remembered,
    "idle": bystanders.idle,
    "slow-disk": traffic.slow_disk,
    "flow-loop": flows.loop,
    "flow-map": flows.wide,
    "flow-waiting": flows.waiting,
    "steady": steady.steady,
}
HEADINGS = ["Case", "Figure", "Unit", "Baseline", "Baseline is", "Ratio", "Target", "Met"]


def cells(row: Row) -> list[str]:
    figure, baseline = (f"{value:,.{0 if value >= 1000 else 2}f}" for value in (row.figure, row.baseline))
    ratio = f"{row.figure / row.baseline:.2f}{report.TIMES}" if row.baseline else ""
    met = {True: "yes", False: "**no**", None: ""}[row.met]
    return [row.what, figure, row.unit, baseline, row.against, ratio, row.target_in_words, met]


async def measure(names: tuple[str, ...], options: Options, rows: list[Row]) -> None:
    for case in dict.fromkeys(CASES[name] for name in names):
        async with aclosing(case(options)) as found:
            async for row in found:
                rows.append(row)
                say("{}: {} {}, against {} ({})".format(*cells(row)))


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--seconds", type=click.FloatRange(0.1, 600), default=1.2, help="Of publishing, for each side a round.")
@click.option("--rounds", type=click.IntRange(1, 100), default=3)
@click.option("--pending", type=click.IntRange(1000, 10_000_000), default=1_000_000, help="The size of the backlog.")
@click.option("--steps", type=click.IntRange(100, 1_000_000), default=100_000, help="The size of the flow cases.")
@click.option("--minutes", type=click.FloatRange(0.01, 1440), default=60.0, help="For steady.")
@click.option("--rate", type=click.IntRange(1, 1_000_000), default=2000, help="For steady, in events a second.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default="benchmarks/results")
def main(names: tuple[str, ...], out: Path, **options: Any) -> None:
    """Measure the named cases, or all but steady, with the default settings. The data goes under TMPDIR."""
    out.mkdir(parents=True, exist_ok=True)
    about = {"date": datetime.now(UTC).isoformat(timespec="seconds"), "tardis": tardis.version(), "options": options}
    about["machine"] = machine.describe()
    rows: list[Row] = []
    try:
        run(measure(names or tuple(name for name in CASES if name != "steady"), Options(**options), rows))
    finally:  # What was measured before a failure or Ctrl-C is still worth having.
        if rows:
            save(rows, about, out / "-".join(["cases", *dict.fromkeys(names)]))


def save(rows: list[Row], about: dict[str, Any], path: Path) -> None:
    table = report.table([HEADINGS, *map(cells, rows)], (1, 3, 5))
    text = f"{table}\n\n{about['date'][:10]}. Tardis {about['tardis']}. {machine.in_words(about['machine'])}\n"
    listed = [row._asdict() | {"target": row.target_in_words, "met": row.met} for row in rows]
    path.with_suffix(".json").write_text(json.dumps(about | {"rows": listed}, indent=2) + "\n")
    path.with_suffix(".md").write_text(text, encoding="utf-8")
    click.echo(f"\n{text}")
    say(f"Wrote {path}.md and {path}.json")


if __name__ == "__main__":
    main()
