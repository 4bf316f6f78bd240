"""Results as Markdown that also reads well in a terminal."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from benchmarks import machine
from tardis.cli.commands.bench.roles import PACE
from tardis.words import some

TIMES = "\N{MULTIPLICATION SIGN}"


def table(rows: Sequence[Sequence[str]], figures: Collection[int]) -> str:
    """The first row holds the headings. The columns numbered in `figures` are set to the right."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * (width - 1) + (":" if n in figures else "-") for n, width in enumerate(widths)]

    def line(row: Sequence[str]) -> str:
        return " | ".join((cell.rjust if n in figures else cell.ljust)(widths[n]) for n, cell in enumerate(row))

    return "\n".join(f"| {line(row)} |" for row in (rows[0], rule, *rows[1:]))


def work_in_words(work: dict[str, Any]) -> str:
    rounds = f"median of {some(work['rounds'], 'round')} of {work['seconds']:g} s"
    return f"Payloads of about 256 bytes, {work['concurrency']} publishes at once, one consumer; {rounds}"


def spread(row: dict[str, Any]) -> tuple[float, float]:
    rates = [each["events_per_second"] for each in row["rounds"]]
    return min(rates), max(rates)


def markdown(results: dict[str, Any]) -> str:
    method = (
        f"{work_in_words(results['work'])}. An event counts from publish to the consumer's ack, and all arrived.\n"
        "CPU is that of server / publisher / consumer. Ratios are against the fastest peer.\n"
        f"Latency is from publish to handler, with one event every {PACE * 1000:g} ms."
    )
    parts = [
        *(part for name, rows in results["workloads"].items() for part in _workload(name, rows)),
        method,
        "\n".join(f"- {name} is left out: {why}." for name, why in results["left_out"].items()),
        "\n".join(map(_particulars, next(iter(results["workloads"].values())))),
        f"{results['date'][:10]}. {machine.in_words(results['machine'])}",
    ]
    return "\n\n".join(filter(None, parts))


def _workload(name: str, rows: list[dict[str, Any]]) -> list[str]:
    headings = ["System", "Events/s", "Range", "Ratio", "CPU µs/event", "p50 ms", "p99 ms", "What it syncs"]
    notes = [
        f"- **{row['label']}: a round missed some clean-up** ({row['skipped_clean_up']}). Try more `--seconds`."
        for row in rows
        if row["skipped_clean_up"]
    ]
    notes += _targets(name, {row["name"]: row for row in rows})
    return [f"## {name.capitalize()} traffic", table([headings, *map(_cells, rows)], range(1, 7)), "\n".join(notes)]


def _cells(row: dict[str, Any]) -> list[str]:
    return [
        row["label"],
        f"{row['events_per_second']:,.0f}",
        "{:,.0f} to {:,.0f}".format(*spread(row)),
        f"{row['ratio']:.2f}{TIMES}" if row["ratio"] else "",
        " / ".join(f"{row[f'{part}_cpu_us']:.1f}" for part in ("server", "publisher", "consumer")),
        f"{row['latency_p50_ms']:.2f}",
        f"{row['latency_p99_ms']:.2f}",
        row["syncs"],
    ]


def _particulars(row: dict[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in row["versions"].items())
    return f"- {row['label']}: {versions}. It {row['cleans_up']}."


def _targets(workload: str, rows: dict[str, dict[str, Any]]) -> Iterator[str]:
    """Those for which both sides ran."""

    def line(what: str, ratio: float, target: str, met: bool) -> str:
        return f"- {what}: {ratio:.2f}{TIMES}; the target is {target}: {'met' if met else '**missed**'}."

    for name, least in (("tardis", 1.6), ("tardis-journal", 3.0 if workload == "uniform" else 2.5)):
        if name in rows and (ratio := rows[name]["ratio"]):
            yield line(f"{rows[name]['label']}, to the fastest peer", ratio, f"{least} or more", ratio >= least)
    if workload == "uniform" and (ours := rows.get("tardis-journal")) and (theirs := rows.get("redis-pipelined")):
        ratio = ours["events_per_second"] / theirs["events_per_second"]
        yield line(f"{ours['label']}, to pipelined Redis", ratio, "more than 1.0", ratio > 1)
    if (ours := rows.get("postgres")) and (files := rows.get("tardis-journal")):
        ratio = ours["events_per_second"] / files["events_per_second"]
        yield line(f"{ours['label']}, to the journal in files alone", ratio, "0.5 or more", ratio >= 0.5)
    for name, row in rows.items():
        if name.startswith("shards-") and (one := rows.get("tardis-journal")):
            ratio = row["server_cpu_us"] / one["server_cpu_us"]
            yield line(f"{row['label']}, CPU for each event to that of one router", ratio, "1.1 or less", ratio <= 1.1)
    if (ours := rows.get("tardis")) and (theirs := rows.get("redis")):
        for share in ("p50", "p99"):
            ratio = ours[f"latency_{share}_ms"] / theirs[f"latency_{share}_ms"]
            yield line(f"{ours['label']}, {share} latency to that of Redis", ratio, "2.0 or less", ratio <= 2)
