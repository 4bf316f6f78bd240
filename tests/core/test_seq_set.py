import orjson
from hypothesis import given
from hypothesis import strategies as st

from tardis.core.history import CatchUp
from tardis.core.seq_set import SeqSet


@given(st.lists(st.integers(1, 1000) | st.integers(1, 2**53)), st.integers(1, 1000))
def test_it_is_a_sorted_set_that_survives_a_checkpoint_with_its_replay(seqs, other):
    made = SeqSet()
    made.update(seqs)
    record = orjson.dumps(CatchUp([], 0, replay=True, only=made).as_record())
    for found in (made, CatchUp.from_record(orjson.loads(record)).only):
        assert (list(found), len(found), other in found) == (sorted(set(seqs)), len(set(seqs)), other in seqs)
