"""`python -m tardis_client worker`, for where only the library is installed."""

import sys

from tardis_client._program.text import fail
from tardis_client._worker.command import main

if sys.argv[1:2] != ["worker"]:
    fail("the library has one command: python -m tardis_client worker MODULE:CLIENT")
main("python -m tardis_client worker", sys.argv[2:])
