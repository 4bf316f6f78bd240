"""Tables and styled lines for a person to read."""

import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tardis.cli.output import printable

UNWRAPPED = 2000
"""A width that no row reaches, for output to a pipe or a file."""
BRIEF = 160


def terminal() -> Console:
    return Console(width=None if sys.stdout.isatty() else UNWRAPPED)


def cell(text: str, style: str = "") -> Text:
    """Rich reads markup and emoji codes in a `str`, but not in a `Text`."""
    return Text(printable(text), style)


def new_table(*headings: str) -> Table:
    """Long names fold rather than being cut, since they are there to be copied."""
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def moment(stamp: str) -> str:
    """To the second, in the form that options such as --since take."""
    return f"{stamp[:19]}Z"


def last_line(error: str) -> str:
    """A traceback names its cause last."""
    line = error.rstrip().rpartition("\n")[2]
    return line if len(line) <= BRIEF else f"{line[:BRIEF]}..."
