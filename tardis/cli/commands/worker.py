"""`tardis worker`."""

import click

from tardis_client._worker.command import main


@click.command(add_help_option=False, context_settings={"ignore_unknown_options": True})
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def worker(arguments: tuple[str, ...]) -> None:
    """Run the handlers of a Client or SyncClient until SIGTERM or Ctrl-C."""
    main("tardis worker", arguments)  # The library has the whole command, options included.
