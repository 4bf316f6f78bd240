"""The `tardis` command: finds the subcommand, and turns a failure into one line."""

from importlib import import_module

import click

from tardis import __version__
from tardis.errors import CannotStart
from tardis_client import TardisError
from tardis_client._program.text import printable, with_id_option
from tardis_client.protocol import Invalid

# Each is imported only when it is run, so that `tardis serve` does not wait for the shell's libraries.
COMMANDS = {
    "serve": "serve",
    "demo": "demo.command",
    "publish": "publish.command",
    "export": "export",
    "subscribe": "subscribe",
    "unsubscribe": "unsubscribe",
    "status": "status",
    "tail": "tail",
    "find": "find",
    "story": "story.command",
    "trace": "trace",
    "pending": "backlog",
    "dead": "backlog",
    "delayed": "delayed",
    "cancel": "cancel",
    "schedule": "schedule",
    "replay": "clients",
    "pause": "clients",
    "resume": "clients",
    "remove": "clients",
    "bench": "bench.command",
    "shell": "shell.command",
    "worker": "worker",
    "forward": "forward.command",
    "flow": "flow.command",
    "token": "token",
    "check": "check",
    "backup": "backup",
    "migrate": "migrate",
}
ID_OPTIONS = {
    "publish": "--publisher",
    **dict.fromkeys(["subscribe", "unsubscribe", "shell", "forward", "pending", "dead", "schedule"], "--id"),
    **dict.fromkeys(["replay", "pause", "resume", "remove"], "--id"),
}
"""For each command that acts as a client id, the option that names it."""


class LazyCommands(click.Group):
    """The group of all commands, which imports only the one that is run and shows its failure as one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        command: click.Command = getattr(import_module(f"tardis.cli.commands.{COMMANDS[name]}"), name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return self._invoke(ctx)
        except click.ClickException as error:
            message = with_id_option(error.message, ID_OPTIONS.get(ctx.invoked_subcommand or ""))
            raise (error if message == error.message else click.ClickException(message)) from None

    def _invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (CannotStart, TardisError, Invalid) as error:
            raise click.ClickException(printable(str(error))) from None
        except BrokenPipeError:
            raise  # click ends quietly on this.
        except OSError as error:
            raise click.ClickException(printable(str(error))) from None
        except click.exceptions.NoArgsIsHelpError:
            raise
        except click.UsageError as error:
            # With no context, click leaves out its three lines of usage.
            hint = f"see `{(error.ctx or ctx).command_path} --help`"
            raise click.UsageError(printable(f"{error.format_message()} ({hint})")) from None


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="tardis")
def main() -> None:
    """Tardis, an event router.

    Commands that talk to a router read TARDIS_URL (default http://127.0.0.1:8000), TARDIS_TOKEN and TARDIS_CA_FILE.
    """
