"""`tardis forward`."""

import os
import re
from typing import Any

import click
from yarl import URL

from tardis.cli.commands.forward.messages import SECRET_VARIABLE, read_secrets
from tardis.cli.commands.forward.poster import Poster
from tardis.cli.options import client_id_option, limit_options, since_option, types_argument, url_option
from tardis_client import Client
from tardis_client._worker import command
from tardis_client._worker.options import Options
from tardis_client.protocol import MAX_CREDIT
from tardis_client.protocol.durations import check_duration


def _receiver(ctx: click.Context, param: click.Parameter, text: str) -> URL:
    try:
        # A URL that is encoded already goes as it is written, since it may be signed.
        url = URL(text.strip(), encoded=bool(re.fullmatch(r"https?://[!-~]+", text.strip())))
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    except ValueError:
        pass
    raise click.BadParameter("it must be a URL like https://example.com/hooks")


@click.command()
@client_id_option
@click.option("--to", metavar="URL", required=True, callback=_receiver, help="Where to post each event.")
@types_argument
@since_option
@limit_options
@click.option("--max-attempts", metavar="N", type=int, help="Make an event a dead letter after so many tries.")
@click.option("--backoff", metavar="FIRST LONGEST", nargs=2, help="The waits after a failure, like 1m 6h.")
@click.option("--timeout", metavar="DURATION", default="30s", show_default=True, help="How long a request may take.")
@click.option("--batch", metavar="N", type=int, help="Post arrays of up to so many events.")
@click.option("--batch-wait", metavar="DURATION", help="How long a batch may take to fill.  [default: 1s]")
@click.option(
    "--concurrency",
    type=click.IntRange(1, MAX_CREDIT),
    metavar="N",
    default=16,
    help="Requests at once.  [default: 16]",
)
@click.option("--health-port", metavar="N", type=click.IntRange(0, 65535), help="Answer /livez and /readyz on it.")
@click.option("--health-host", metavar="HOST", default="", help="The address for that.  [default: all]")
@url_option
def forward(
    client_id: str,
    to: URL,
    types: tuple[str, ...],
    concurrency: int,
    health_port: int | None,
    health_host: str,
    url: str | None,
    **options: Any,
) -> None:
    """Post events to a URL, as signed webhooks.

    They are signed as Standard Webhooks, with the secret in TARDIS_WEBHOOK_SECRET. An answer of 2xx acks the event.
    After any other it is tried again, and no sooner than a Retry-After asks. A TYPE may hold `*`; quote it.
    """
    poster = Poster(
        to, read_secrets(os.environ.get(SECRET_VARIABLE, "")), check_duration("timeout", options["timeout"])
    )
    client = Client(client_id, concurrency=concurrency)
    client.lifespan(poster.session)
    client.on(*types, **options)(poster.post_event if options["batch"] is None else poster.post_batch)
    worker = Options(url=url, health_port=health_port, health_host=health_host)
    command.run(worker, client_id, lambda: client, id_option="--id")
