"""The arguments that the commands about runs share, and their way to the app."""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import click

from tardis.cli.api import remote
from tardis.cli.options import Duration
from tardis.cli.output.logs import start_client_logging
from tardis_client import TardisError
from tardis_client._program.text import printable
from tardis_client.flows import App
from tardis_client.flows._names import nearest


class JsonProps(click.ParamType[dict[str, Any]]):
    name = "props"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> dict[str, Any]:
        try:
            props = json.loads(sys.stdin.buffer.read() if value == "-" else str(value))
        except (ValueError, RecursionError) as error:
            self.fail(f"it is not JSON: {error}", param, ctx)
        if not isinstance(props, dict):
            self.fail("""it must be a JSON object, like '{"order_id": 17}'""", param, ctx)
        return props


app_argument = click.argument("app_name", metavar="APP")
flow_argument = click.argument("name", metavar="FLOW")
key_argument = click.argument("key")
props_argument = click.argument("props", type=JsonProps(), required=False)
id_option = click.option("--id", "request_id", metavar="ID", help="Sent again with this id, the request counts once.")
timeout_option = click.option(
    "--timeout", type=Duration(), default="15s", show_default=True, help="How long to wait for a worker's answer."
)


def with_app(url: str | None, app_name: str, name: str | None, act: Callable[[App], Awaitable[Any]]) -> Any:
    """Call `act` with the app. The names are looked up first: a request to a misspelt one would wait for ever."""

    async def run() -> Any:
        app = App(app_name, url=url)
        await remote.reach(url)
        try:
            if not (flows := await app.flows()):
                raise ValueError(
                    f"no worker of an app {app_name!r} has brought a flow; `tardis flow list` shows the apps"
                )
            if name is not None and name not in flows:
                hint = nearest(name, flows) or f"; it has {', '.join(flows)}"
                raise ValueError(f"the app {app_name!r} has no flow {name!r}{hint}")
            return await act(app)
        finally:
            await app.close(grace=0)

    start_client_logging()
    try:
        return asyncio.run(run())
    except ValueError as error:
        raise click.ClickException(printable(str(error))) from None
    except TardisError as error:
        if not error.maybe_stored:
            raise
        raise click.ClickException(printable(f"{error}; to ask again, add --id {error.event_id}")) from None
