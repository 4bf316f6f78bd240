"""The Tardis server. Services talk to it through `tardis_client` or over HTTP."""

__version__ = "0.1.0"
