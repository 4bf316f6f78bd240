"""Commits through the library, against a real router."""

from tests.harness import settled, started


async def test_a_handler_counts_in_its_keys_state_and_emits_with_its_ack(shared_router, clients, name):
    counter = clients(shared_router, name)

    @counter.on(name)
    async def count(event):
        total = int(event.state.head or 0) + 1
        assert await event.state.get("last", "never") == ({"last": str(total - 1)} if total > 1 else {})
        event.state.head = str(total)
        event.state.set("last", str(total))
        event.state.labels = ["odd" if total % 2 else "even", "counted"]
        event.emit(f"{name}.counted", {"total": total}, seq_field="emitted")

    await started(counter)
    await counter.publish_many([{"type": name, "payload": "", "key": key} for key in "aaabb"])
    counts = await settled(shared_router, name)
    assert (counts["failed"], counts["states"], counts["published"]) == (0, 2, 10)
    state = await counter.get_state("a", fields="all")
    assert (state.head, state.labels, state.fields["last"], state.expires_at) == ("3", ["odd", "counted"], "3", None)
    (emitted,) = shared_router.call(f"/v1/events?seq={state.fields['emitted']}")["events"]
    assert (emitted["payload"], emitted["publisher"]) == ('{"total":3}', name)
    assert await counter.count_states() == {"counted": 2, "even": 1, "odd": 1}
    assert [state.key async for state in counter.list_states(labels=["even", "counted"])] == ["b"]
    assert await counter.get_state("c") is None
