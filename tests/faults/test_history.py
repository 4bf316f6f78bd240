import time
from contextlib import suppress

from tests.faults.rig import Traffic, count_event_files, journal_size, repairs
from tests.harness import wait_for

WEEK = 7 * 24 * 3600


def test_the_directory_levels_off_around_a_stuck_event_which_keeps_its_attempts(faulty_router):
    router = faulty_router(storage_history_size="256KiB", storage_keep_files=20).start()
    router.pull("stuck", "poison")
    receipt = router.publish("poison", "never works")
    [event] = router.pull("stuck", "poison")
    router.call("/v1/clients/stuck/nack", {"leases": [event["lease"]], "error": "it broke", "delay": 3600})
    first_segment = min((router.data / "journal").iterdir())

    traffic = Traffic(router, size=4000)
    for _ in range(20):
        traffic.publish(40)
        traffic.drain()
    wait_for(lambda: not first_segment.exists() and journal_size(router) < 2 * 256 * 1024)
    wait_for(lambda: count_event_files(router.data) == 21)
    wait_for(lambda: len(list((router.data / "checkpoints").iterdir())) == 2)

    router.kill()
    router.start()
    trace = router.call(f"/v1/events/{receipt['id']}")
    assert "never works" in str(trace) and "it broke" in str(trace["deliveries"])
    assert router.counts("stuck")["backing_off"] == 1
    assert not any(repair["lost"] for repair in repairs(router))


def test_a_backlog_larger_than_the_history_goes_once_it_is_handled(faulty_router):
    router = faulty_router(storage_history_size="1MiB").start()
    traffic = Traffic(router, size=50_000)
    traffic.publish(80)
    wait_for(lambda: any(int(path.name[:16]) > 4e6 for path in router.data.glob("checkpoints/*.jsonl")))
    traffic.verify()
    wait_for(lambda: journal_size(router) < 1.2 * 2**20)


def test_history_goes_with_age_while_an_id_that_was_away_for_a_week_gets_every_event(faulty_router):
    router = faulty_router(storage_history_size="512KiB", storage_keep_files=0)
    router.set_fault(clock=-WEEK)
    traffic = Traffic(router.start(), size=500)
    for _ in range(4):
        traffic.publish(100)
    traffic.drain("busy")
    old_segments = list((router.data / "journal").iterdir())
    assert journal_size(router) < 512 * 1024 and router.stop() == 0

    router.set_fault(clock=0)
    router.start()
    traffic.publish()
    wait_for(lambda: not any(segment.exists() for segment in old_segments[:-1]))
    assert router.counts("away")["pending"] == 41
    traffic.verify()
    assert repairs(router) == []


def test_a_router_that_is_short_of_room_comes_to_rest(faulty_router):
    """With a reserve that no disk can give, it is short of room for ever."""
    router = faulty_router().start()
    traffic = Traffic(router, size=1000)
    traffic.publish(200)
    traffic.drain("busy")
    router.stop()
    router.settings["storage_min_free"] = 2**60
    router.start()
    wait_for(lambda: router.status()["disk"]["history_from"])
    changed = {}

    def quiet_for():
        return time.monotonic() - changed.setdefault((router.data / "head.json").read_bytes(), time.monotonic())

    wait_for(lambda: quiet_for() > 1.5)
    assert journal_size(router) < 50_000
    traffic.verify()


def test_the_files_of_events_that_nobody_takes_go_with_keep_files_at_zero(start_router):
    router = start_router(storage_keep_files=0)
    router.call("/v1/events", [{"type": "unheard", "payload": ""}] * 250)
    wait_for(lambda: count_event_files(router.data) == 0)


def test_a_withdrawn_event_stays_away_when_its_segment_outlives_that_of_the_withdrawal(start_router):
    router = start_router(storage_history_size="256KiB")

    def commit(**parts):
        router.publish("job")
        [event] = router.pull("owner", "job", wait=20)
        return router.call("/v1/clients/owner/commit", {"lease": event["lease"], **parts})

    def journal_has(text):
        with suppress(FileNotFoundError):
            return any(text in path.read_bytes() for path in (router.data / "journal").iterdir())
        return True

    def fill():
        router.publish("unheard", "x" * 40_000)

    router.pull("first", "timer")
    timers = [{"type": "timer", "payload": text, "delay": 3600} for text in ("withdrawn", "pins it" * 5000)]
    withdrawn, _ = commit(emit=timers)["emitted"]
    fill()
    assert commit(cancel=[withdrawn["seq"]])["cancelled"] == [withdrawn["seq"]]
    wait_for(lambda: fill() or not journal_has(b'"op":"cancel"'))
    assert journal_has(b'"withdrawn"')

    assert router.call("/v1/clients/first/replay", {"types": ["timer"]})["count"] == 0
    router.pull("late", "timer")
    wait_for(lambda: not router.counts("late")["catching_up"])
    assert router.counts("late")["delayed"] == 1
