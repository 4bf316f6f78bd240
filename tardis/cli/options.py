"""Options that several commands share."""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import click

from tardis.core.clock import stamp
from tardis_client.protocol import DEFAULT_URL, parse_time
from tardis_client.protocol.durations import parse_duration

Function = TypeVar("Function", bound=Callable[..., Any])


class Duration(click.ParamType[float]):
    """An option's value like "30s" or "2h", converted to seconds."""

    name = "duration"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if isinstance(value, float):
            return value
        try:
            return parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


class PastTime(click.ParamType[str]):
    """An option's value that is a time, an age or "earliest", converted to a time as the router takes it."""

    name = "when"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if value == "earliest":
            return stamp(0)
        if not str(value).isdecimal():  # As seconds, a date like 20260131 would reach back for months.
            with suppress(click.BadParameter):
                return stamp(max(0, time.time() - Duration().convert(value, param, ctx)))
            with suppress(ValueError):
                return stamp(parse_time("it", value))
        raise click.BadParameter('give a time with its zone like 2026-01-31T09:00:00Z, an age like "2h", or "earliest"')


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Only say how many events it would affect.")
ask_option = click.option("--ask", is_flag=True, help="Say what it would do, ask, and then do just that.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
url_option = click.option(
    "--url", metavar="URL", help=f"The router, or several with spaces between.  [default: TARDIS_URL, or {DEFAULT_URL}]"
)
client_id_option = click.option("--id", "client_id", metavar="ID", required=True, help="The client id.")
types_argument = click.argument("types", metavar="TYPE...", nargs=-1, required=True)
since_option = click.option(
    "--since", metavar="WHEN", help='Where a new subscription starts: "now", "earliest", or a time with its zone.'
)
discard_option = click.option(
    "--discard", is_flag=True, help="Also drop the unfinished events that no other subscription matches."
)
config_option = click.option(
    "--config", "file", type=click.Path(path_type=Path), help="Settings file.  [default: ./application.toml]"
)
data_dir_option = click.option("--data-dir", type=click.Path(path_type=Path), help="Where events are kept.")


def limit_options(command: Function) -> Function:
    """Add the limits and the priority of a subscription. Each is named as the option of `Client.on` that it fills."""
    options = [
        click.option("--rate", metavar="RATE", help="Set the subscription's rate, like 5/s."),
        click.option("--max-in-flight", metavar="N", type=int, help="Set how many of its events are handled at once."),
        click.option("--max-per-group", metavar="N", type=int, help="Set the same for each group."),
        click.option("--priority", metavar="N", type=int, help="Set its priority. Higher goes first."),
    ]
    for option in reversed(options):
        command = option(command)
    return command
