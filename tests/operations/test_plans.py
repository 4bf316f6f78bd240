"""A confirmation does what its dry run counted, and only once."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from tardis.errors import Refusal
from tardis.operations import plans
from tests.harness import wait_for
from tests.operations.service import PATIENT, Service, ids
from tests.web.peers import Node

SETTINGS = PATIENT | {"storage_event_files": False}


def confirm(router, counted, **body):
    """Returns the result, or the code of the refusal."""
    status, answer = router.request(f"/v1/plans/{counted['plan']}", body)
    return answer if status == 200 else answer["error"]["code"]


def declare_and_leave(router, name, **subscription):
    with Node(router) as node:
        node.greet(name).ask("declare", subscriptions=[subscription])
        node.ask("goodbye")
    wait_for(lambda: not router.counts(name)["nodes"])


def test_events_that_die_after_the_count_are_spared_though_they_were_published_before(service, shared_router):
    service.publish_many(5)
    events = service.take(5)
    service.fail(events[3:], reject=True)
    counted = service.post("dead/discard", dry_run=True)
    service.fail(events[:3], reject=True)
    assert confirm(shared_router, counted)["count"] == counted["count"] == 2
    assert ids(service.listed("dead")) == ids(events[:3])


def test_events_that_fail_into_a_filter_or_leave_it_are_spared(service, shared_router):
    service.publish_many(3)
    first, second, third = service.take(3)
    service.fail([first, second])
    counted = service.post("pending/dead", state="backing_off", dry_run=True)
    service.fail([third])
    service.post("pending/retry", ids=[second["id"]])
    assert (counted["count"], confirm(shared_router, counted)["count"]) == (2, 1)
    assert ids(service.listed("dead")) == [first["id"]]


def test_events_that_age_into_a_filter_are_spared(service, shared_router):
    service.publish(delay=3600)
    paths = f"/v1/clients/{service.name}/pending/discard", "/v1/delayed/cancel"
    body = {"type": service.pattern, "older_than": 0.3, "dry_run": True}
    wait_for(lambda: shared_router.call(paths[0], body)["count"])
    service.publish(delay=3600)
    counts = [shared_router.call(path, body) for path in paths]
    wait_for(lambda: shared_router.call(paths[0], body)["count"] == 2)
    assert [confirm(shared_router, each)["count"] for each in counts] == [each["count"] for each in counts]


def test_confirmations_at_once_and_later_act_once_and_get_one_answer(service, shared_router):
    service.publish_many(2500)
    service.post("pending/dead")
    counted = service.post("dead/resend", dry_run=True)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: confirm(shared_router, counted), range(4)))
    service.post("pending/dead")
    assert answers == [confirm(shared_router, counted)] * 4
    assert (answers[0]["count"], service.counts()["dead"]) == (2500, 2500)


def test_a_replay_tells_of_discarded_events_and_gives_only_those_counted(service, shared_router):
    acked, held, poison = service.publish(), service.publish(), service.publish()
    events = service.take(3)
    service.ack(events[:1])
    service.fail(events[2:], reject=True)
    service.post("dead/discard")
    counted = service.post("replay", dry_run=True)
    assert (counted["count"], counted["discarded"]) == (2, 1)
    service.publish()
    service.ack([events[1], *service.take(1)])
    assert confirm(shared_router, counted)["count"] == 2
    replayed = service.pull()
    service.ack(replayed)
    assert (ids(replayed), confirm(shared_router, counted)["count"], service.pull()) == ([acked, poison], 2, [])
    counted = service.post("replay", dry_run=True)
    shared_router.pull(service.name, f"{service.name}-more")
    assert confirm(shared_router, counted) == "stale_plan"
    assert held not in ids(service.pull())


@pytest.mark.parametrize("size", [1, 2500])
@pytest.mark.parametrize(("action", "total"), [("unsubscribe", "discarded"), ("remove", "count")])
def test_what_cannot_spare_a_new_event_is_refused_unless_told_to_discard_it(shared_router, name, action, total, size):
    path, body = f"/v1/clients/{name}/{action}", {"discard": True, "dry_run": True}
    body |= {"types": [name]} if action == "unsubscribe" else {}
    declare_and_leave(shared_router, name, type=name)
    shared_router.call("/v1/events", [{"type": name, "payload": ""}] * size)
    first, second = shared_router.call(path, body), shared_router.call(path, body)
    shared_router.publish(name)
    assert (first[total], confirm(shared_router, first)) == (size, "stale_plan")
    assert shared_router.counts(name)["pending"] == size + 1
    counted, options = (shared_router.call(path, body), {}) if size > 1 else (second, {"discard_new": True})
    assert [confirm(shared_router, counted, **options)[total] for _ in range(2)] == [size + 1] * 2
    assert not shared_router.counts(name).get("subscriptions")


def test_a_removal_counts_state_and_is_refused_if_that_has_changed(service, shared_router):
    service.publish(key="a"), service.publish(key="b")
    first, second = service.take(2)
    service.post("commit", lease=first["lease"], state={"head": "kept"})
    counted = service.post("remove", dry_run=True)
    service.post("commit", lease=second["lease"], state={"head": "new"})
    assert (counted["states"], confirm(shared_router, counted)) == (1, "stale_plan")
    assert confirm(shared_router, service.post("remove", dry_run=True))["states"] == 2


def test_a_resume_ends_only_the_pauses_that_it_counted_or_named(service, shared_router):
    assert service.post("pause", types=["*", service.name], dry_run=True)["unmatched"] == [service.name]
    service.post("pause", types=["*", "a.*"])
    assert service.post("resume", exact=True) == {"paused": ["a.*"], "resumed": ["*"]}
    counted = service.post("resume", dry_run=True)
    service.post("pause", types=["b.*"])
    assert confirm(shared_router, counted) == {"paused": ["b.*"], "resumed": ["a.*"]}


def test_a_schedule_is_run_once_and_not_removed_with_a_tick_that_was_not_counted(shared_router, name):
    path = f"/v1/clients/{name}/schedules/hourly"
    declare_and_leave(shared_router, name, type=f"schedule.{name}.hourly", schedule={"every": "1h"})
    run, other, removal = (shared_router.call(f"{path}/{verb}", {"dry_run": True}) for verb in ("run", "run", "remove"))
    tick = confirm(shared_router, run)
    assert (confirm(shared_router, other), confirm(shared_router, removal)) == ("stale_plan", "stale_plan")
    shared_router.call(f"/v1/clients/{name}/pending/discard", {})
    assert (confirm(shared_router, run), shared_router.counts(name)["published"]) == (tick, 1)


async def test_after_a_restart_a_confirmed_replay_stands_and_its_plan_is_refused(start_router):
    router = start_router(**PATIENT)
    service = Service(router, "billing")
    first = service.publish()
    service.ack(service.take(1))
    counted = service.post("replay", dry_run=True)
    service.publish()
    service.ack(service.take(1))
    confirm(router, counted)
    await router.restart()
    assert (confirm(router, counted), ids(service.pull())) == ("stale_plan", [first])


async def test_work_stops_when_its_caller_hangs_up_and_goes_on_at_the_next_confirmation():
    kept, done, may_go_on = plans.Plans(), [], asyncio.Event()

    async def work(_):
        for step in range(3):
            done.append(step)
            await may_go_on.wait()
            yield {"progress": step / 3}
        yield {"count": len(done)}

    name = kept.keep(plans.Plan(work), "me")
    caller = asyncio.ensure_future(anext(kept.confirm(name, "me", discard_new=False)))
    while not done:
        await asyncio.sleep(0)
    caller.cancel()
    may_go_on.set()
    await asyncio.wait([caller])
    assert done == [0]
    assert [step async for step in kept.confirm(name, "me", discard_new=False)][-1] == {"count": 3}


async def test_a_plan_is_its_owners_alone_and_the_oldest_make_room():
    kept = plans.Plans()
    names = [kept.keep(plans.Plan(None), "me") for _ in range(plans.MAX_PLANS + 1)]
    kept.confirm(names[1], "me", discard_new=False)
    large = [kept.keep(plans.Plan(None, plans.MAX_BLOCKS), "me") for _ in range(2)]
    kept.confirm(large[1], "me", discard_new=False)
    for name, owner in ((names[0], "me"), (large[0], "me"), (large[1], "another")):
        with pytest.raises(Refusal, match="does not know this plan"):
            kept.confirm(name, owner, discard_new=False)
