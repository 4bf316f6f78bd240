from tests.faults.payloads import payload_for
from tests.faults.soak import Soak, passed, tally


def test_a_short_soak_loses_nothing(tmp_path):
    counts = Soak(tmp_path, rate=200, seed=1).run(seconds=6)
    assert passed(counts), counts
    assert counts["router kills"] and counts["delivered"] >= 2 * counts["acked"]


def test_the_soak_counts_each_kind_of_failure():
    one, two = payload_for("one"), payload_for("two")
    acked = [(1, one), (2, two)]
    assert passed(tally(acked, [acked, acked * 2]))
    for handled, kind in [
        (acked[:1], "lost"),
        ([*acked, (3, one)], "stored twice"),
        ([*acked, (2, payload_for("three"))], "seqs used twice"),
        ([*acked, (3, one.replace("one", "uno"))], "altered"),
    ]:
        counts = tally(acked, [acked, handled])
        assert counts[kind] == 1 and not passed(counts)
