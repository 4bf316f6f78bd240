"""Fetching the status of one router or a list of them, merging it into one report, and showing that."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from tardis.cli.api.routers import RouterList
from tardis.cli.output.tables import cell, moment, new_table, terminal
from tardis.cli.shared.engine import hidden_note
from tardis.words import some
from tardis_client._connection.shards import Shards, number_in
from tardis_client.protocol import show_shard

Report = dict[str, Any]

SUMS = ("published", "delivered", "acked", "failed", "pending", "in_flight", "delayed", "limited", "dead", "expired")
COUNTS = ("nodes", "published", "delivered", "acked", "pending", "in_flight", "dead")
ROUTER_COUNTS = ("nodes", "published", "pending", "in_flight", "dead")
SHOWN_SUBSCRIPTIONS = 10
URGENT = ("storage", "dead", "blocked_key", "numbering")


async def fetch_status(routers: RouterList) -> dict[str, Any]:
    return merged(routers.urls, await routers.each(lambda router: router.get("status")))


def show_status(report: dict[str, Any], *, show_all: bool = False) -> None:
    terminal().print(Group(*lay_out(report, show_all=show_all)))


def merged(urls: Sequence[str], reports: Mapping[str, Report]) -> Report:
    """Combine the routers' reports, or pass a lone router's on. `reports` lacks those that did not answer."""
    if len(urls) == 1:
        return reports[urls[0]]
    by_id: dict[str, list[Report]] = {}
    for report in reports.values():
        for client in report["clients"]:
            by_id.setdefault(client["id"], []).append(client)
    clients = [_client(name, parts) for name, parts in sorted(by_id.items())]
    return {
        "routers": [{"url": url, "status": reports.get(url)} for url in urls],
        "totals": {name: sum(client[name] for client in clients) for name in ("nodes", *SUMS)},
        "delayed": {
            name: sum(r["delayed"][name] for r in reports.values()) for name in ("count", "no_subscriber", "timers")
        },
        "attention": [*_numbering(len(urls), reports), *_labelled(reports, "attention")],
        "attention_more": sum(report["attention_more"] for report in reports.values()),
        "repairs": _labelled(reports, "repairs"),
        "clients": clients,
    }


def _client(name: str, parts: list[Report]) -> Report:
    return {
        "id": name,
        "app": next(filter(None, (part.get("app") for part in parts)), None),
        **{
            field: sorted({each for part in parts for each in part[field]}) for field in ("subscriptions", "undeclared")
        },
        "nodes": max(part["nodes"] for part in parts),  # Each node is at every router.
        **{count: sum(part[count] for part in parts) for count in (*SUMS, "states", "schedules")},
    }


def _labelled(reports: Mapping[str, Report], field: str) -> list[Report]:
    return [item | {"router": url} for url, report in reports.items() for item in report[field]]


def _numbering(listed: int, reports: Mapping[str, Report]) -> list[Report]:
    """A warning if the listed shards do not fit together. A list without numbers is fine until keys are used."""
    numbers = {url: number_in(report) for url, report in reports.items()}
    fault = Shards(numbers, listed).fault
    count = max((number.shards for number in numbers.values() if number), default=0)
    if not fault and listed < count:
        fault = f"there are {count} shards, and only {listed} are listed"
    return [{"kind": "numbering", "message": fault}] if fault and count else []


def lay_out(report: dict[str, Any], most: int | None = None, *, show_all: bool = False) -> Iterator[RenderableType]:
    """The parts of a report as a person sees them.

    With `most`, what needs attention comes first, since the end may not fit on the screen.
    """
    clients, notes = report["clients"] if show_all else _without_quiet_engine(report), list(_notes(report))
    table: list[RenderableType] = [_table(clients[:most])] if clients else []
    if hidden := len(report["clients"]) - len(clients):
        table.append(Text(hidden_note(hidden, "client id", "`tardis status --all`"), "dim"))
    table = table or [Text("No client ids yet. Try: tardis publish greeting hello")]
    gap = [Text()] if notes else []
    if "routers" in report:
        yield from (_routers(report["routers"]), Text())
    yield from [*notes[: most // 2], *gap, *table] if most else [*table, *gap, *notes]


def _without_quiet_engine(report: Report) -> list[Report]:
    """The client ids, less those of the flow engine with which nothing is wrong."""
    named = {item.get("client") for item in report["attention"]}
    signs = ("dead", "failing", "hanging", "paused")
    return [
        each for each in report["clients"] if not each.get("app") or each["id"] in named or any(map(each.get, signs))
    ]


def _notes(report: dict[str, Any]) -> Iterator[Text]:
    if waiting := report["delayed"]["no_subscriber"]:
        yield Text(f"{some(waiting, 'delayed event')} with no subscriber yet; see `tardis delayed list`.", "cyan")
    if report["attention"]:
        yield Text("Needs attention", "bold")
    for item in report["attention"]:
        subject = item.get("client") or item.get("type") or " ".join(filter(None, map(item.get, ("app", "flow"))))
        yield cell(
            f"  {f'{subject}: ' if subject else ''}{item['message']}{_where(item)}",
            "red" if item["kind"] in URGENT else "yellow",
        )
    if report["attention_more"]:
        yield Text(f"  and {report['attention_more']:,} more", "dim")
    for repair in report["repairs"]:
        yield cell(
            f"Repair at {moment(repair['time'])}: {repair['message']}{_where(repair)}",
            "red" if repair["lost"] else "yellow",
        )


def _where(item: dict[str, Any]) -> str:
    return f" (at {item['router']})" if "router" in item else ""


def _routers(routers: list[dict[str, Any]]) -> Table:
    table = new_table("router", "")
    for name in ROUTER_COUNTS:
        table.add_column(name.replace("_", " "), justify="right", no_wrap=True)
    for router in routers:
        if report := router["status"]:
            counts = [Text(f"{report['totals'][name]:,}") for name in ROUTER_COUNTS]
            table.add_row(cell(router["url"], "bold"), cell(show_shard(number_in(report))), *counts)
        else:
            table.add_row(cell(router["url"], "bold"), Text("no answer", "red"))
    return table


def _table(clients: list[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False, collapse_padding=True)
    table.add_column("client id", overflow="fold")
    for name in COUNTS:
        table.add_column(name.replace("_", " "), justify="right", no_wrap=True)
    for client in clients:
        counts = [Text(f"{client[name]:,}", "red" if name == "dead" and client[name] else "") for name in COUNTS]
        table.add_row(Text("\n").join([cell(client["id"], "bold"), *_subscriptions(client)]), *counts)
    return table


def _subscriptions(client: dict[str, Any]) -> list[Text]:
    lines = [
        cell(f"  {pattern} (no node)", "yellow") if pattern in client["undeclared"] else cell(f"  {pattern}", "dim")
        for pattern in client["subscriptions"][:SHOWN_SUBSCRIPTIONS]
    ]
    if more := len(client["subscriptions"]) - len(lines):
        lines.append(Text(f"  and {more:,} more", "dim"))
    if client["limited"]:
        lines.append(Text(f"  {client['limited']:,} waiting for a limit", "cyan"))
    if client["expired"]:
        lines.append(Text(f"  {client['expired']:,} expired", "magenta"))
    return lines
