"""Writing lines to a terminal or a pipe, where other people's text must stay text."""

import json
import sys

import click
import orjson

from tardis_client._program.text import printable


def json_line(value: object) -> str:
    """The value as one line of JSON, with escapes even for the control characters that JSON would let stand."""
    text = orjson.dumps(value).decode()
    return text if text.isprintable() else "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)


def print_json(value: object) -> None:
    click.echo(json_line(value).encode())


def print_result(result: object, words: str, as_json: bool) -> None:
    """Print what a command did: as JSON for a program, or in words for a person."""
    if as_json:
        print_json(result)
    else:
        click.echo(printable(words))


def say(message: str) -> None:
    """Print a message for the person on standard error, apart from the results."""
    print(printable(message), file=sys.stderr, flush=True)
