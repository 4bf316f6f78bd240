"""The `pip install` commands that the docs, the examples and the error messages give."""

import re
import shlex

from tests.guides import ROOT

CLONE = "/path/to/the/clone"

_SHOWN_IN = ["README.md", "CHANGELOG.md", "docs/**/*.md", "examples/**/*.md", "examples/**/*.py"]
_SHOWN_IN += ["tardis/**/*.py", "client/tardis_client/**/*.py", "benchmarks/**/*.py"]
_COMMAND = re.compile(r"\bpip3? (?:install|wheel) [^`\n]*")


def texts():
    return {str(path.relative_to(ROOT)): path.read_text() for pattern in _SHOWN_IN for path in ROOT.glob(pattern)}


def pip_commands():
    """The arguments to pip of each one, without repeats."""
    found = {command for text in texts().values() for command in _COMMAND.findall(text)}
    return sorted({tuple(shlex.split(command, comments=True)[1:]) for command in found})
