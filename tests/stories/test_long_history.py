"""Stories and searches where history is long, or partly gone."""

import socket

from tardis.web.routes.search_slots import MAX_AT_ONCE
from tests.harness import wait_for
from tests.stories.test_story import ids, story


def test_a_story_has_the_effects_of_events_that_outlived_their_history(start_router):
    router = start_router(storage_history_size="1MiB")
    router.pull("absent", "kept")
    router.publish("kept", id="t:root")
    router.publish("kept", id="t:child", cause="t:root")
    for _ in range(5):
        router.publish("noise", "x" * 100_000)
    router.publish("plain", id="t:grandchild", cause="t:child")
    while not router.status()["disk"]["history_from"]:
        router.publish("noise", "x" * 50_000)
        wait_for(lambda: router.status()["disk"]["journal_bytes"] <= 2**20)
    assert ids(story(router, "t:root")) == ["root", "child", "grandchild"]
    assert ids(story(router, "t:other", "id=t:root")) == ["child", "grandchild"]
    assert "is gone, so events of this story may be missing" in router.cli("story", "t:root").stderr


def test_callers_that_hang_up_leave_no_searches_running(start_router):
    router = start_router(storage_event_files=False)
    router.publish("first", id="first")
    for _ in range(6):
        router.call("/v1/events", [{"type": "noise", "payload": "x" * 1_000_000}] * 5)

    def bytes_read():
        with open(f"/proc/{router.process.popen.pid}/io") as counts:
            return int(counts.readline().split()[1])

    before = bytes_read()
    for path in (["stories/first", "events/first", "events?text=absent", "events/absent"] * 4)[:MAX_AT_ONCE]:
        with socket.create_connection(("127.0.0.1", router.port)) as caller:
            caller.sendall(f"GET /v1/{path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode())
    wait_for(lambda: router.request("/v1/events/first")[0] == 200)
    assert bytes_read() - before < 8 * 30_000_000  # A trace reads the journal twice, and theirs would over 30 times.
