"""Sizes at which a few events take the ways that otherwise only thousands do."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from tardis.core import dispatcher, remembered_ids, seq_table, submission
from tardis.core.queue import offers
from tardis.engine import unfiled
from tardis.store.files import event_files, roster

SIZES = {
    dispatcher: {"LEASE_AT_ONCE": 120},
    event_files: {"FILES_IN_FOLDER": 4, "DELETE_STALE_AT_ONCE": 2},
    offers: {"SORT_AT_ONCE": 8, "STALE_ALLOWED": 2},
    remembered_ids: {"GENERATION_SIZE": 4, "FORGET_AT_ONCE": 4},
    roster: {"OUTDATED": 200},
    seq_table: {"CHUNK": 5, "UNPACKED": 1},
    submission: {"CHECK_AT_ONCE": 3, "PART_EVENTS": 4},
    unfiled: {"FILES_AT_ONCE": 4, "LEAST_SHARE": 2},
}


@contextmanager
def small_sizes():
    with ExitStack() as patches:
        for module, sizes in SIZES.items():
            patches.enter_context(patch.multiple(module, **sizes))
        yield
