"""Setting up logging for each kind of command, as lines of text or of JSON."""

import logging
import sys
from datetime import UTC, datetime

import orjson

from tardis_client._program.logs import TextLog, is_not_raised_too
from tardis_client._program.text import printable


class _JsonLog(logging.Formatter):
    """Formats a record as one line of JSON."""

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
    handler.setFormatter(_JsonLog() if log_format == "json" else TextLog())
    logging.basicConfig(handlers=[handler], level=level.upper())
    logging.getLogger("uvicorn").setLevel(logging.ERROR)


def start_client_logging() -> None:
    """Show the library's warnings, in a command that runs a client."""
    start_logging("warning")
    logging.getLogger("tardis_client").addFilter(is_not_raised_too)
