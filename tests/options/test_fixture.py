"""The options under the fixture's `skip`."""

from datetime import datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

from tardis_client import SyncClient


def test_a_year_of_a_nightly_job_passes_both_changes_of_daylight_saving(tardis_router):
    reports, zone, times = SyncClient("reports"), ZoneInfo("Europe/Berlin"), []

    @reports.cron("30 2 * * *", name="nightly", tz="Europe/Berlin")
    def nightly(event):
        times.append(datetime.fromisoformat(event.json()["at"]).astimezone(zone))

    with reports:
        tardis_router.skip("372d", timeout=100)
    year = times[:371]  # A year and a week has both changes, whenever it begins.
    assert {later.date() - earlier.date() for earlier, later in pairwise(year)} == {timedelta(days=1)}
    assert {f"{time:%H:%M}" for time in year} == {"02:30", "03:00"}
    assert {time.utcoffset() for time in year} == {timedelta(hours=1), timedelta(hours=2)}


def test_skip_moves_rates_batches_timers_and_expiry(tardis_router):
    mail, sent, batches = SyncClient("mail"), [], []
    mail.on("mail", rate="1/h")(lambda event: sent.append(event.payload))
    mail.on("view", batch=10, batch_wait="30m")(lambda events: batches.append(len(events)))
    with mail:
        mail.publish("mail", "first")
        mail.publish("mail", "stale", expires="50m")
        mail.publish("mail", "second")
        mail.publish("mail", "moved", timer="t", delay="1m")
        mail.publish("mail", "third", timer="t", delay="2m")
        mail.publish_many([("view", "")] * 3)
        tardis_router.skip("29m")
        assert (sent, batches) == (["first"], [])
        tardis_router.skip("90m")
        assert (sent, batches) == (["first", "second"], [3])
        tardis_router.skip("2m")
        assert sent == ["first", "second", "third"]


def test_waiting_until_all_is_handled_includes_a_batch_that_is_not_full(tardis_router):
    stats, batches = SyncClient("stats"), []
    stats.on("view", batch=10, batch_wait="200ms")(lambda events: batches.append(len(events)))
    with stats:
        stats.publish_many([("view", "")] * 3)
        tardis_router.wait_until_handled()
    assert batches == [3]
