"""`tardis shell`."""

from tardis.cli.shell.loop import shell

__all__ = ["shell"]
