"""`tardis`, on a disk where each sync takes 5 ms longer. Like a real sync, the wait frees the interpreter."""

import os
import time
from collections.abc import Callable
from functools import partial

from tardis.cli.main import main

DELAY = 0.005


def slowly(sync: Callable[[int], None], descriptor: int) -> None:
    time.sleep(DELAY)
    sync(descriptor)


if __name__ == "__main__":
    os.fsync, os.fdatasync = partial(slowly, os.fsync), partial(slowly, os.fdatasync)
    main()
