"""Writing to a terminal or a log, where other people's text must stay text."""

import json
import logging
import sys
from datetime import UTC, datetime

import click
import orjson

from tardis_client import CannotConnect


def printable(text: str) -> str:
    """Control characters, line breaks among them, become escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def json_line(value: object) -> str:
    """JSON lets some control characters and line breaks stand as they are. Here they too become escapes."""
    text = orjson.dumps(value).decode()
    return text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def print_json(value: object) -> None:
    click.echo(json_line(value).encode())


def some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def say(message: str) -> None:
    """A message for the person, apart from the results."""
    print(printable(message), file=sys.stderr, flush=True)


class _TextLog(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{self.formatTime(record)[:-4]} {record.levelname.lower():7} {record.getMessage()}"]
        if record.exc_info:
            lines += [f"    {line}" for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(printable, lines))


class _JsonLog(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": printable(record.getMessage()),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info).encode(errors="backslashreplace").decode()
        return orjson.dumps(entry, option=orjson.OPT_UTC_Z).decode()


def start_logging(level: str = "info", log_format: str = "text") -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLog() if log_format == "json" else _TextLog())
    logging.basicConfig(handlers=[handler], level=level.upper())
    logging.getLogger("uvicorn").setLevel(logging.ERROR)


def start_client_logging(level: str = "warning") -> None:
    """For a command that runs the library. Logging that a user's module has set up is left as it is."""
    library = logging.getLogger("tardis_client")
    if not library.hasHandlers():
        start_logging(level)
    # The library both logs and raises the error that ends a client. The command reports it, once.
    library.addFilter(lambda record: not any(isinstance(value, CannotConnect) for value in record.args or ()))
