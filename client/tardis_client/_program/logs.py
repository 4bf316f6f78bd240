"""A command's log, as lines of text."""

import logging
import sys

from tardis_client._program.text import printable
from tardis_client.errors import CannotConnect


class TextLog(logging.Formatter):
    """Formats a record as one line of text, with its traceback indented below."""

    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{self.formatTime(record)[:-4]} {record.levelname.lower():7} {record.getMessage()}"]
        if record.exc_info:
            lines += [f"    {line}" for line in self.formatException(record.exc_info).split("\n")]
        return "\n".join(map(printable, lines))


def start_fallback_logging() -> None:
    """Show the records for which a user's program has no handler, in a command that runs one.

    The root logger gets no handler, which would double the program's own lines and void a later `basicConfig`.
    """
    logging.lastResort = logging.StreamHandler(sys.stderr)
    logging.lastResort.setFormatter(TextLog())
    logging.lastResort.addFilter(is_not_raised_too)
    if not logging.root.handlers and logging.root.level == logging.WARNING:
        logging.root.setLevel(logging.INFO)


def is_not_raised_too(record: logging.LogRecord) -> bool:
    """The library both logs and raises the error that ends a client. The command reports it, once."""
    return record.name != "tardis_client" or not any(isinstance(value, CannotConnect) for value in record.args or ())
