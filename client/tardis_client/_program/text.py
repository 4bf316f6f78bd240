"""Writing to a terminal, where other people's text must stay text."""

from typing import NoReturn

from tardis_client.protocol import NOT_ITS_ID


def printable(text: str) -> str:
    """The text with its control characters, line breaks among them, turned into escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def error_line(message: str) -> str:
    return f"Error: {printable(message)}"


def fail(message: str) -> NoReturn:
    """End the command with one line on standard error, and status 1."""
    raise SystemExit(error_line(message)) from None


def with_id_option(message: str, option: str | None) -> str:
    """An error's message. If it refuses the command's client id, this adds the option that gives another."""
    return f"{message}; choose the id with {option}" if option and f"may not {NOT_ITS_ID} " in message else message
