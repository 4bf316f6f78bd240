"""The commands that can be typed in the shell, and how a line becomes one."""

import asyncio
import io
import re
import shlex
from dataclasses import replace
from difflib import get_close_matches
from typing import Any

import click

from tardis.cli.api import remote
from tardis.cli.api.routers import RouterList
from tardis.cli.commands.shell.session import Listening, ShellSession
from tardis.cli.options import Duration, discard_option, since_option, types_argument
from tardis.cli.output.text import json_line, say
from tardis.cli.shared.publishing import event_options, nobody_subscribes, send
from tardis.cli.shared.status import fetch_status, show_status
from tardis.cli.shared.subscriptions import end_subscriptions
from tardis.cli.shared.trace import fetch_trace, show_trace
from tardis_client.protocol import check_name, matches

COMMANDS = click.Group(context_settings={"help_option_names": []})


async def execute(session: ShellSession, line: str) -> None:
    if not line.strip() or line.lstrip().startswith("#"):
        return
    try:
        name, *arguments = split(line)
    except ValueError as error:
        raise click.ClickException(f"cannot read the line: {str(error).lower()}") from None
    command = _find(name)
    try:
        context = command.make_context(name, arguments, help_option_names=[])
    except click.UsageError as error:
        raise click.ClickException(f"{error.format_message().rstrip('.')}; see `help {name}`") from None
    assert command.callback is not None
    await command.callback(session, **context.params)


def split(line: str) -> list[str]:
    """Words as a POSIX shell reads them, except that a payload is the rest of the line, so JSON needs no quotes."""
    rest = io.StringIO(line)
    lexer = shlex.shlex(rest, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    words = [next(lexer, "")]
    if words != ["publish"]:
        return [*words, *lexer]
    for word in lexer:
        if not word.startswith("--"):
            payload = rest.read().lstrip(" \t")
            quoted = re.fullmatch(r"'([^']*)'\s*", payload)
            return [*words, "--", word, quoted[1] if quoted else payload]
        words += [word] if "=" in word else [word, next(lexer, "")]
    return words


def _find(name: str) -> click.Command:
    if name not in COMMANDS.commands:
        near = get_close_matches(name, COMMANDS.commands, 1)
        hint = f"did you mean `{near[0]}`?" if near else "`help` lists them"
        raise click.ClickException(f"there is no command {name[:64]!r}; {hint}")
    return COMMANDS.commands[name]


@COMMANDS.command("publish")
@event_options
@click.argument("event_type", metavar="TYPE")
@click.argument("payload")
async def publish(session: ShellSession, event_type: str, payload: str, **options: Any) -> None:
    """Publish an event.

    PAYLOAD is the rest of the line as typed, so options go before TYPE. Single quotes around all of it are dropped.
    """
    await remote.reach(session.url, options["timeout"])
    receipt = await send(session.client, event_type, payload, options)
    session.print(json_line(receipt._asdict()))
    watched = any(matches(pattern, event_type) for pattern in session.listening.watched)
    if not (receipt.subscribers or receipt.duplicate or watched):
        say(nobody_subscribes(event_type))


@COMMANDS.command("subscribe")
@types_argument
@since_option
async def subscribe(session: ShellSession, types: tuple[str, ...], since: str | None) -> None:
    """Print and ack events, as a node of this client id.

    The subscription outlives the shell, and collects events until `unsubscribe`.
    """
    now = session.listening
    await session.change(replace(now, subscribed=now.subscribed | dict.fromkeys(types, since)))
    say(f"Subscribed as {now.client_id!r}, until you `unsubscribe`.")


@COMMANDS.command("unsubscribe")
@types_argument
@discard_option
async def unsubscribe(session: ShellSession, types: tuple[str, ...], discard: bool) -> None:
    """End subscriptions of this client id."""
    now = session.listening
    kept = {pattern: since for pattern, since in now.subscribed.items() if pattern not in types}
    async with session.changing(replace(now, subscribed=kept)):
        with RouterList(session.url) as routers:
            say(await end_subscriptions(routers, now.client_id, types, discard=discard))


@COMMANDS.command("watch")
@types_argument
async def watch(session: ShellSession, types: tuple[str, ...]) -> None:
    """Print copies of new events, and leave nothing behind."""
    await session.change(replace(session.listening, watched=session.listening.watched.union(types)))
    say("Watching.")


@COMMANDS.command("unwatch")
async def unwatch(session: ShellSession) -> None:
    """Stop watching."""
    await session.change(replace(session.listening, watched=frozenset()))


@COMMANDS.command("id")
@click.argument("client_id", metavar="ID")
async def act_as(session: ShellSession, client_id: str) -> None:
    """Go on as another client id.

    The subscriptions of the present one stay with it.
    """
    if client_id != session.listening.client_id:
        await session.change(Listening(client_id, watched=session.listening.watched))


@COMMANDS.command("status")
@click.argument("client_ids", metavar="[ID]...", nargs=-1)
async def status(session: ShellSession, client_ids: tuple[str, ...]) -> None:
    """Show client ids with their subscriptions and counts."""
    with RouterList(session.url) as routers:
        show_status(_only(client_ids, await fetch_status(routers)), show_all=bool(client_ids))


def _only(client_ids: tuple[str, ...], report: dict[str, Any]) -> dict[str, Any]:
    known = {client["id"]: client for client in report["clients"]}
    if unknown := set(client_ids) - known.keys():
        raise click.ClickException(f"the router knows no client id {min(unknown)!r}")
    if client_ids:
        items = [item for item in report["attention"] if item.get("client") in client_ids or item["kind"] == "storage"]
        report |= {"clients": [known[name] for name in client_ids], "attention": items, "attention_more": 0}
    return report


@COMMANDS.command("trace")
@click.argument("event_id", metavar="EVENT_ID")
async def trace(session: ShellSession, event_id: str) -> None:
    """Show what happened to an event."""
    with RouterList(session.url) as routers:
        show_trace(await fetch_trace(routers, check_name("event id", event_id)))


@COMMANDS.command("wait")
@click.argument("count", metavar="N", type=click.IntRange(min=1))
@click.option("--timeout", type=Duration(), default=15.0, help="Fail after this long.  [default: 15s]")
async def wait(session: ShellSession, count: int, timeout: float) -> None:
    """Wait until N events in all have arrived; for scripts."""
    try:
        async with asyncio.timeout(timeout):
            await session.wait_for_events(count)
    except TimeoutError:
        raise click.ClickException(f"{session.arrived} of {count} events arrived within {timeout:g} s") from None


@COMMANDS.command("help")
@click.argument("name", metavar="[COMMAND]", required=False)
async def explain(session: ShellSession, name: str | None) -> None:
    """List the commands, or explain one."""
    if name:
        session.print(_find(name).get_help(click.Context(_find(name), info_name=name, help_option_names=[])))
        return
    for command in COMMANDS.commands.values():
        if not command.hidden:
            arguments = [param.metavar or param.human_readable_name for param in command.params if _positional(param)]
            session.print(f"  {' '.join([str(command.name), *arguments]):22} {command.get_short_help_str(60)}")


def _positional(param: click.Parameter) -> bool:
    return isinstance(param, click.Argument)


@COMMANDS.command("quit")
async def leave(session: ShellSession) -> None:
    """Leave, as `exit` and Ctrl-D do."""
    session.end()


COMMANDS.add_command(click.Command("exit", callback=leave.callback, help=leave.help, hidden=True))
