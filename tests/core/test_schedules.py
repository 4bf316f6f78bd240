from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tardis.core.clock import ClockReading, unstamp
from tardis.errors import Refusal
from tests.core.rig import Rig

TICKS = "schedule.billing.sweep"


def ticks(rig):
    """The time of each tick that was published."""
    ids = [record["id"] for record, _ in rig.journal if record["op"] == "event"]
    return [unstamp(each.removeprefix(f"{TICKS}:")) for each in ids]


def work(rig, node, seconds, step):
    for _ in range(int(seconds / step)):
        rig.wait(step)
        node.ack(*node.leases)


@pytest.mark.parametrize("checkpoint", [False, True])
def test_deploys_and_restarts_neither_reset_an_interval_nor_repeat_a_tick(checkpoint):
    rig, start = Rig(), Rig().now.wall
    for _ in range(10):
        nodes = [rig.node(TICKS, schedule={"every": 300}) for _ in range(3)]
        rig.wait(100)
        for node in nodes:
            node.ack(*node.leases)
        rig.restart(checkpoint=checkpoint)
    assert ticks(rig) == [start + 300, start + 600, start + 900]


def test_a_new_interval_counts_from_the_last_tick():
    rig, start = Rig(), Rig().now.wall
    work(rig, node := rig.node(TICKS, schedule={"every": 100}), 150, 10)
    rig.subscribe(TICKS, schedule={"every": 70})
    work(rig, node, 100, 10)
    assert ticks(rig) == [start + 100, start + 170, start + 240]


@pytest.mark.parametrize("timing", [{"every": 60}, {"cron": "* * * * *", "tz": "UTC"}])
def test_ticks_that_fall_while_the_last_runs_or_the_router_is_down_become_one(timing):
    rig, start = Rig(ack_timeout="1d"), Rig().now.wall
    node = rig.node(TICKS, schedule=timing)
    rig.wait(60), rig.wait(200)
    assert ticks(rig) == [start + 60]
    node.ack(*node.leases), node.ack(*node.leases)
    rig.restart(down=1000)
    assert ticks(rig) == [start + 60, start + 240, start + 1260]


def test_a_tick_that_still_fails_when_the_next_is_due_is_a_dead_letter_and_so_is_a_resent_one():
    rig = Rig(retry_first="1h", retry_max="1h")
    node = rig.node(TICKS, schedule={"every": 60})
    rig.wait(60)
    node.nack(1)
    rig.wait(60)
    assert (rig.state(1), node.got) == ("dead", [1, 2])
    node.ack(2), rig.act("resend", 1), node.nack(1)
    rig.wait(60), rig.wait(60)
    assert (rig.state(1), node.got) == ("dead", [1, 2, 1, 3])


def test_a_clock_that_goes_back_repeats_no_tick_unless_it_is_by_hours():
    rig, start = Rig(), Rig().now.wall
    work(rig, node := rig.node(TICKS, schedule={"cron": "0 * * * *", "tz": "UTC"}), 3600, 600)
    rig.wait(1, wall=-7200)
    work(rig, node, 3 * 3600, 600)
    assert (ticks(rig), rig.client.schedules[TICKS].jumped_at) == ([start + 3600, start + 7200], None)
    rig.wait(1, wall=-86400)
    work(rig, node, 3600, 600)
    assert ticks(rig)[2:] == [start + 3 * 3600 - 86400] and rig.client.schedules[TICKS].jumped_at


@pytest.mark.parametrize(
    ("day", "expression", "expected"),
    [
        ("2027-03-28", "30 2 * * *", ["03:00+02:00"]),
        ("2027-10-31", "30 2 * * *", ["02:30+02:00"]),
        ("2027-10-31", "30 * * * *", ["01:30+02:00", "02:30+02:00", "02:30+01:00", "03:30+01:00"]),
    ],
)
def test_daylight_saving_follows_debians_rules_through_a_deploy_every_ten_minutes(day, expression, expected):
    zone, rig = ZoneInfo("Europe/Berlin"), Rig()
    rig.now = ClockReading(0, (datetime.fromisoformat(day).replace(tzinfo=zone) + timedelta(hours=1)).timestamp())
    node = rig.node(TICKS)
    for number in range(24):  # Each other spelling has the next time worked out afresh.
        rig.subscribe(TICKS, schedule={"cron": expression + ",0-7" * (number % 2), "tz": "Europe/Berlin"})
        rig.dispatch()
        work(rig, node, 600, 600)
    assert [datetime.fromtimestamp(each, zone).isoformat(timespec="minutes")[11:] for each in ticks(rig)] == expected


def test_only_one_shard_ticks_and_one_that_takes_over_does_not_start_with_a_tick():
    rig, start = Rig(), Rig().now.wall
    rig.ledger.record({"op": "shard", "shard": [0, 64]}, rig.now)
    work(rig, node := rig.node(TICKS, schedule={"every": 60}), 150, 30)
    rig.ledger.record({"op": "shard", "shard": None}, rig.now)
    work(rig, node, 30, 10)
    assert ticks(rig) == [start + 180]


def test_an_id_cannot_schedule_another_type_than_its_own():
    for pattern in ("schedule.mail.sweep", "job", "schedule.billing.*"):
        with pytest.raises(Refusal, match=r"needs the type 'schedule\.billing\.NAME'"):
            Rig().subscribe(pattern, schedule={"every": 60})
