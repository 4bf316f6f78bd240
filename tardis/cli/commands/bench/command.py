"""`tardis bench`: measures a running router, and leaves its other client ids alone."""

import asyncio
import secrets
import signal
import sys
import time
from collections.abc import Awaitable
from typing import Any, TypeVar

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from tardis.cli.api import remote
from tardis.cli.commands.bench.driver import LoadFailed, TardisDriver
from tardis.cli.commands.bench.measure import percentile, start_load
from tardis.cli.commands.bench.roles import Work
from tardis.cli.commands.bench.workloads import DIGITS, Uniform
from tardis.cli.options import Duration, json_option, url_option
from tardis.cli.output.text import print_json, say
from tardis.words import some
from tardis_client import Refused, TardisError
from tardis_client._program.signals import stop_on_signal
from tardis_client._program.text import printable
from tardis_client.protocol import matches
from tardis_client.protocol.sizes import MIB, parse_size

Result = TypeVar("Result")

MAX_SECONDS = 600
MAX_PAYLOAD = 16 * MIB
MAX_JOURNAL = 256 * MIB
"""A run's events are history like any others. This is a quarter of the default `storage.history_size`."""
RECORD = 300
"""About what the journal takes for an event and its ack, beyond the payload."""
FILE_BLOCK = 4096
DISK_SHARE = 0.25
LATENCY_SHARE = 0.2


def _seconds(_: click.Context, __: click.Parameter, value: float) -> float:
    if not 0.1 <= value <= MAX_SECONDS:
        raise click.BadParameter(f"give from 0.1 to {MAX_SECONDS} seconds")
    return value


def _payload(_: click.Context, __: click.Parameter, value: str) -> int:
    try:
        size = int(parse_size(value))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    if not DIGITS <= size <= MAX_PAYLOAD:
        raise click.BadParameter(f"give from {DIGITS} bytes, which hold the event's number, to 16MiB")
    return size


@click.command()
@click.option("--seconds", type=Duration(), default="10", callback=_seconds, help="How long to run.  [default: 10]")
@click.option("--payload", metavar="SIZE", default="256", callback=_payload, help='Like "16KiB".  [default: 256]')
@click.option("--concurrency", type=click.IntRange(1, 10_000), default=256, show_default=True, help="Calls at once.")
@json_option
@url_option
def bench(seconds: float, payload: int, concurrency: int, as_json: bool, url: str | None) -> None:
    """Measure a router's throughput and latency.

    It uses client ids and a type of its own, and removes the ids afterwards. Other traffic is slower meanwhile.
    """
    driver = TardisDriver(url, f"tardis-bench-{secrets.token_hex(4)}")
    try:
        result = asyncio.run(_run(driver, payload, Work(seconds, concurrency=concurrency)))
    except LoadFailed as error:
        raise click.ClickException(printable(str(error))) from None
    except asyncio.CancelledError:
        raise click.Abort from None
    if result["cut_short"]:
        say("It ended early, to spare the router's history and disk.")
    if as_json:
        print_json(result)
        return
    click.echo(
        f"throughput  {result['events_per_second']:,} events/s from publish to ack  "
        f"({some(result['events'], 'event')} of {payload:,} bytes in {result['seconds']:.1f} s, "
        f"{concurrency:,} at once)\n"
        f"latency     p50 {result['latency_p50_ms']:.2f} ms, p99 {result['latency_p99_ms']:.2f} ms from publish to "
        f"handler  ({some(result['latency_events'], 'event')}, one at a time)"
    )


async def _run(driver: TardisDriver, payload: int, work: Work) -> dict[str, Any]:
    async with remote.connect(driver.url) as router:
        most = await _events_allowed(router, driver, payload)
        measuring = asyncio.create_task(_measure(driver, payload, work._replace(events=most)))
        stop_on_signal(measuring.cancel, signal.SIGHUP)
        try:
            return await measuring
        finally:
            await _remove_ids(router, driver)


async def _events_allowed(router: remote.RemoteRouter, driver: TardisDriver, payload: int) -> int:
    """Raises `LoadFailed` if a run would do harm."""
    try:
        status = await router.get("status")
    except Refused as error:
        if error.code != "forbidden":
            raise
        raise LoadFailed(f"{error}, so it cannot check who would get the events; use a token with `view`") from None
    for client in status["clients"]:
        for pattern in client["subscriptions"]:
            if any(matches(pattern, each) for each in driver.event_types.values()):
                raise LoadFailed(
                    f"{client['id']!r} subscribes to {pattern!r} and would get every event of the run, so none was "
                    "sent; measure a second router on the same machine and disk"
                )
    on_disk = 2 * (payload + RECORD) + FILE_BLOCK
    most = min(MAX_JOURNAL // (payload + RECORD), int(status["disk"]["free_bytes"] * DISK_SHARE) // on_disk)
    if most < 2 or not status["accepting_publishes"]:
        raise LoadFailed("the router has no room for a run, or refuses publishes; see `tardis status`")
    return most


async def _measure(driver: TardisDriver, payload: int, work: Work) -> dict[str, Any]:
    def part(share: float, events: int) -> Work:
        return work._replace(seconds=work.seconds * share, events=events)

    async with start_load(driver, Uniform(payload), [driver]) as load:
        single = part(LATENCY_SHARE, int(work.events * LATENCY_SHARE))
        latencies = await _with_bar("Latency", single.seconds, load.latencies(single))
        flood = part(1 - LATENCY_SHARE, work.events - load.published)
        done = await _with_bar("Throughput", flood.seconds, load.throughput(flood))
    return {
        "payload_bytes": payload,
        "concurrency": work.concurrency,
        "events": done.events,
        "seconds": round(done.seconds, 3),
        "events_per_second": round(done.rate),
        "cut_short": done.events == flood.events,
        "latency_events": len(latencies),
        "latency_p50_ms": round(percentile(latencies, 0.5) * 1000, 3),
        "latency_p99_ms": round(percentile(latencies, 0.99) * 1000, 3),
    }


async def _with_bar(doing: str, seconds: float, work: Awaitable[Result]) -> Result:
    columns = TextColumn(doing), BarColumn(), TimeElapsedColumn()
    console, hidden = Console(stderr=True), not sys.stderr.isatty()
    with Progress(*columns, console=console, transient=True, auto_refresh=False, disable=hidden) as bar:
        task, began = bar.add_task(doing, total=seconds), time.monotonic()

        async def advance() -> None:
            while True:
                bar.update(task, completed=time.monotonic() - began, refresh=True)
                await asyncio.sleep(0.25)

        advancing = asyncio.create_task(advance())
        try:
            return await work
        finally:
            advancing.cancel()


async def _remove_ids(router: remote.RemoteRouter, driver: TardisDriver) -> None:
    for client_id in (driver.consumer_id, driver.publisher_id):
        try:
            await router.get("clients", client_id)  # A run that failed early may not have made it.
            await router.post("clients", client_id, "remove", body={"discard": True})
        except TardisError as error:
            if error.code != "not_found":
                way_out = f"With an admin token, run `tardis remove --yes --id {client_id}`."
                say(f"{client_id!r} was not removed: {error}. {way_out}")
