"""What Tab offers in the shell."""

import asyncio
import re
import shlex
from collections.abc import AsyncGenerator, Iterable
from contextlib import suppress
from typing import Any

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from tardis.cli.api.routers import RouterList
from tardis.cli.commands.shell.builtins import COMMANDS
from tardis.cli.commands.shell.session import ShellSession
from tardis.cli.shared.status import fetch_status
from tardis_client import TardisError
from tardis_client._program.text import printable

ASK_WITHIN = 2.0
MOST_OFFERED = 200

# A word of the line as typed. Its last quote may still be open.
_WORD = re.compile(r"""(?:[^\s'"]|'[^']*'?|"[^"]*"?)+""")


class ShellCompleter(Completer):
    """Completes commands, their options, and the types and client ids that the router knows."""

    def __init__(self, session: ShellSession) -> None:
        self._session = session
        self._clients: list[dict[str, Any]] = []

    async def get_completions_async(
        self, document: Document, complete_event: CompleteEvent
    ) -> AsyncGenerator[Completion, None]:
        if " " in document.text_before_cursor:
            with suppress(TardisError, TimeoutError):  # The names from last time will do.
                self._clients = (await asyncio.wait_for(fetch_status(RouterList(self._session.url)), ASK_WITHIN))[
                    "clients"
                ]
        for completion in self.get_completions(document, complete_event):
            yield completion

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        text = document.text_before_cursor
        words = list(_WORD.finditer(text))
        typed = words.pop()[0] if words and words[-1].end() == len(text) else ""
        names = self._names([word[0] for word in words], typed)
        for name in sorted({name for name in names if name.startswith(typed.strip("'\""))})[:MOST_OFFERED]:
            word = shlex.quote(name) if re.search(r"""[\s'"\\]""", name) else name
            yield Completion(word, -len(typed), display=printable(name))

    def _names(self, before: list[str], typed: str) -> Iterable[str]:
        if not before or before == ["help"]:
            return [name for name, command in COMMANDS.commands.items() if not command.hidden]
        name, *arguments = before
        params = COMMANDS.commands[name].params if name in COMMANDS.commands else []
        options = {flag: param for param in params for flag in param.opts if flag.startswith("--")}
        positional, words = 0, iter(arguments)
        for word in words:
            if not word.startswith("--"):
                positional += 1
            elif word in options and not getattr(options[word], "is_flag", False) and next(words, None) is None:
                return ["now", "earliest"] if word == "--since" else []
        if name in ("publish", "id") and positional:
            return []
        return options if typed.startswith("-") else self._known(name)

    def _known(self, command: str) -> Iterable[str]:
        own = [client for client in self._clients if client["id"] == self._session.listening.client_id]
        types = [name for client in self._clients for name in (*client["publishes"], *client["subscriptions"])]
        match command:
            case "id" | "status":
                return [client["id"] for client in self._clients]
            case "unsubscribe":
                return [pattern for client in own for pattern in client["subscriptions"]]
            case "subscribe" | "watch":
                return types
            case "publish":
                return [name for name in types if "*" not in name]
        return []
