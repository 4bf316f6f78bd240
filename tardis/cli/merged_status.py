"""The statuses of a list of routers, as one."""

from collections.abc import Mapping, Sequence
from typing import Any

from tardis_client.shards import Shards, number_in

Report = dict[str, Any]

SUMS = ("published", "delivered", "acked", "failed", "pending", "in_flight", "delayed", "dead")


def merged(urls: Sequence[str], reports: Mapping[str, Report]) -> Report:
    """One router's report is given as it is. `reports` lacks the routers that did not answer."""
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
        "attention": [*_numbering(len(urls), reports), *_labelled(reports, "attention")],
        "attention_more": sum(report["attention_more"] for report in reports.values()),
        "repairs": _labelled(reports, "repairs"),
        "clients": clients,
    }


def _client(name: str, parts: list[Report]) -> Report:
    return {
        "id": name,
        **{
            field: sorted({each for part in parts for each in part[field]}) for field in ("subscriptions", "undeclared")
        },
        "nodes": max(part["nodes"] for part in parts),  # Each node is at every router.
        **{count: sum(part[count] for part in parts) for count in (*SUMS, "states")},
    }


def _labelled(reports: Mapping[str, Report], field: str) -> list[Report]:
    return [item | {"router": url} for url, report in reports.items() for item in report[field]]


def _numbering(listed: int, reports: Mapping[str, Report]) -> list[Report]:
    """A list without any numbers is in order, for as long as nobody uses keys."""
    numbers = {url: number_in(report) for url, report in reports.items()}
    fault = Shards(numbers, listed).fault
    count = max((number.shards for number in numbers.values() if number), default=0)
    if not fault and listed < count:
        fault = f"there are {count} shards, and only {listed} are listed"
    return [{"kind": "numbering", "message": fault}] if fault and count else []
