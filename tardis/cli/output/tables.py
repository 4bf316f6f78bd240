"""Tables and styled lines for a person to read."""

import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tardis_client._program.text import printable

UNWRAPPED = 2000
"""A width that no row reaches, for output to a pipe or a file."""


def terminal() -> Console:
    return Console(width=None if sys.stdout.isatty() else UNWRAPPED)


def cell(text: str, style: str = "") -> Text:
    """Text that is shown as it is. Rich would read markup and emoji codes in a `str`."""
    return Text(printable(text), style)


def new_table(*headings: str) -> Table:
    """A table in which long names fold rather than being cut, since they are there to be copied."""
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    return table


def moment(stamp: str) -> str:
    """A time cut to the second, in the form that options such as --since take."""
    return f"{stamp[:19]}Z"
