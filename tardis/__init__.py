"""The Tardis server. Services talk to it through `tardis_client` or over HTTP."""

from tardis_client import __version__

__all__ = ["__version__"]
