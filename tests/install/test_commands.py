"""Tardis is on no package index, so anyone could publish a package under its names."""

import re

from tests.install.commands import CLONE, pip_commands, texts


def test_no_command_asks_an_index_for_tardis():
    wanted = {word for command in pip_commands() for word in command}
    assert CLONE in wanted
    assert [word for word in wanted if re.match("tardis", word, re.IGNORECASE)] == []


def test_only_the_pages_that_say_it_is_unpublished_give_the_distributions_name():
    naming = [path for path, text in texts().items() if re.search(r'(?<!name=")tardis-router', text)]
    assert set(naming) - {"CHANGELOG.md"} == {"docs/guides/install.md", "docs/guides/nodejs.md"}
