"""The `tardis` command."""
