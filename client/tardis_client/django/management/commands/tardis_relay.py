"""`manage.py tardis_relay`."""

import re
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.core.management.base import BaseCommand, CommandError
from django.db import DEFAULT_DB_ALIAS, Error, connections

from tardis_client._outbox.relay import OutboxRelay
from tardis_client._program.text import with_id_option
from tardis_client._worker import command
from tardis_client._worker.options import Options, add_service_options
from tardis_client.errors import TardisError
from tardis_client.protocol import Invalid


class Command(BaseCommand):
    help = "Publish the events that transactions have written to the outbox. Several relays may run."

    def add_arguments(self, parser: ArgumentParser) -> None:
        add = parser.add_argument
        add("--id", default="outbox", help="The client id that publishes the events. [default: outbox]")
        add("--database", default=DEFAULT_DB_ALIAS, choices=tuple(connections), help="Whose outbox it is.")
        add("--once", action="store_true", help="Send what is there, and end.")
        add_service_options(parser)

    def handle(self, *, id: str, database: str, once: bool, **options: Any) -> None:
        try:
            # With --once the queries run on this thread, and so see a test's transaction.
            execute = sync_to_async(partial(_execute, database), thread_sensitive=once)
            relay = OutboxRelay(execute, id, url=options["url"])
            if once:
                async_to_sync(relay.drain)()
                return
        except (TardisError, Invalid, Error) as error:
            raise CommandError(with_id_option(str(error), "--id")) from None
        command.run(Options(**options), f"the outbox's relay, as {id!r}", lambda: relay, id_option="--id")


def _execute(database: str, statement: str, values: Mapping[str, Any]) -> Sequence[Sequence[Any]]:
    connection = connections[database]
    try:
        with connection.cursor() as cursor:
            cursor.execute(re.sub(r":(\w+)", r"%(\1)s", statement), values or None)
            return cursor.fetchall() if cursor.description else []
    except Error:
        if not connection.in_atomic_block:
            connection.close()  # It may be broken. The next statement opens another.
        raise
