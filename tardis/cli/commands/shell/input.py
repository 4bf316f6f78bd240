"""Where the shell's lines come from: a prompt, or a pipe. Both end with `EOFError`."""

import asyncio
import os
import sys
import threading
from concurrent.futures import Future
from pathlib import Path

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from tardis.cli.commands.shell.completion import ShellCompleter
from tardis.cli.commands.shell.session import ShellSession
from tardis.cli.output.text import say
from tardis.cli.shared.publishing import MAX_INPUT
from tardis_client._program.text import printable


class _Interrupted(Exception):
    """Ctrl-C. A `KeyboardInterrupt` inside a task would end the event loop."""


class PromptInput:
    """Reads lines at a terminal, with history and completion."""

    def __init__(self, session: ShellSession) -> None:
        self._session = session
        self._prompt: PromptSession[str] = PromptSession(
            history=_history(),
            completer=ShellCompleter(session),
            complete_while_typing=False,
            interrupt_exception=_Interrupted,
        )

    async def read(self) -> str:
        message = f"{printable(self._session.listening.client_id)}> "
        try:
            return await self._prompt.prompt_async(message, handle_sigint=False)
        except _Interrupted:
            return ""


def _history() -> History:
    """Payloads are in it, so only its owner may read it."""
    file = Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "tardis", "history")
    try:
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        file.touch(0o600)
        file.chmod(0o600)
    except OSError as error:
        say(f"History is not kept: cannot write {file}: {error.strerror}.")
        return InMemoryHistory()
    return FileHistory(file)


class PipedInput:
    """Reads the lines of a script from standard input, without blocking the event loop."""

    def __init__(self) -> None:
        # Not `sys.stdin` itself: at exit Python would need its lock, which a waiting thread holds.
        self._input = os.fdopen(sys.stdin.fileno(), encoding="utf-8-sig", errors="surrogateescape", closefd=False)

    async def read(self) -> str:
        result: Future[str] = Future()
        result.set_running_or_notify_cancel()

        def read_line() -> None:
            try:
                result.set_result(self._input.readline(MAX_INPUT + 1))
            except OSError as error:
                result.set_exception(click.ClickException(f"cannot read standard input: {error.strerror}"))

        threading.Thread(target=read_line, daemon=True).start()  # A daemon, since the line may never come.
        line = await asyncio.wrap_future(result)
        if not line:
            raise EOFError
        if len(line) > MAX_INPUT:
            raise click.ClickException(f"a line has over {MAX_INPUT:,} characters, which is the limit")
        return line.removesuffix("\n")
