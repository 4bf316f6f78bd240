"""Options that several commands share."""

import click

from tardis_client.protocol import DEFAULT_URL


class Duration(click.ParamType[float]):
    name = "duration"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if isinstance(value, float):
            return value
        from tardis.config import parse_duration  # Here, as it brings pydantic, which is slow to import.

        try:
            return parse_duration(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


url_option = click.option("--url", metavar="URL", help=f"The router.  [default: TARDIS_URL, or {DEFAULT_URL}]")
client_id_option = click.option("--id", "client_id", metavar="ID", required=True, help="The client id.")
types_argument = click.argument("types", metavar="TYPE...", nargs=-1, required=True)
since_option = click.option(
    "--since", metavar="WHEN", help='Where a new subscription starts: "now", "earliest", or a time with its zone.'
)
discard_option = click.option(
    "--discard", is_flag=True, help="Also drop the unfinished events that no other subscription matches."
)
