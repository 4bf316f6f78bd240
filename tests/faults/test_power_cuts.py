import pytest

from tests.faults.rig import Traffic, repairs

MOMENTS_UNDER_LOAD = {
    "a segment begins": ["sync_directory", "/journal$", 3],
    "a checkpoint is half written": ["write", r"/checkpoints/.*\.tmp", 3],
    "a checkpoint is renamed": ["rename", "/checkpoints/", 1],
    "a segment is deleted": ["remove", "/journal/", 2],
}
MOMENTS_IN_RECOVERY = {
    "the tail is written afresh": ["write", "/journal/", 1],
    "the head is written": ["write", "/head.json", 1],
}


@pytest.mark.parametrize("event_files", [True, False], ids=["event files", "journal alone"])
def test_power_cuts_at_the_worst_moments_lose_no_acked_event(make_volume, faulty_router, event_files):
    volume = make_volume(megabytes=128, inodes=32768)
    settings = {"storage_history_size": "128KiB", "storage_min_free": "1MiB", "storage_keep_files": 100}
    router = faulty_router(data=volume.path / "data", storage_event_files=event_files, **settings).start()
    traffic = Traffic(router)
    with traffic.flowing():
        traffic.wait_for_acks(300)
        router.kill()
    volume.cut_power()

    for moment in MOMENTS_IN_RECOVERY.values():
        router.set_fault(die_at=moment)
        router.launch()
        router.wait_for_death()
        assert "ready" not in router.process.stdout
        volume.cut_power()
    for moment in MOMENTS_UNDER_LOAD.values():
        router.set_fault(die_at=moment)
        router.launch()
        with traffic.flowing():
            router.wait_for_death()
        assert "ready" in router.process.stdout
        volume.cut_power()

    router.set_fault()
    router.start()
    traffic.verify()
    alarms = [repair for repair in repairs(router) if not repair["message"].startswith("event files are missing")]
    assert alarms == []
    print(f"{len(traffic.acked):,} acked, {len(traffic.lost())} lost")


def test_the_same_power_cut_catches_a_build_that_does_not_sync(make_volume, faulty_router):
    volume = make_volume()
    router = faulty_router(data=volume.path / "data", storage_min_free="1MiB").start()
    traffic = Traffic(router)
    router.set_fault(sync="skip")
    with traffic.flowing():
        traffic.wait_for_acks(300)
        router.kill()
    volume.cut_power()

    router.start()
    traffic.drain()
    assert traffic.lost()
    print(f"{len(traffic.acked):,} acked, {len(traffic.lost())} deliveries lost")
