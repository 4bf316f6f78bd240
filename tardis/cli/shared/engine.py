"""The flow engine's own ids and events, which commands print only on request or if something is wrong with them."""

import click

from tardis.words import some
from tardis_client.flows._names import OWN

all_option = click.option("--all", "show_all", is_flag=True, help="Also show what is the flow engine's own.")


def is_engine(name: str | None) -> bool:
    """Whether a type, or what someone has typed to look for one, is the engine's."""
    return name is not None and name.startswith(OWN)


def hidden_note(count: int, noun: str, way: str = "--all") -> str:
    verb, pronoun = ("is", "it") if count == 1 else ("are", "them")
    return f"{some(count, noun)} of the flow engine {verb} hidden; {way} shows {pronoun}."
