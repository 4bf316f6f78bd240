"""Stories, over HTTP and in a terminal."""

import json
import shlex
from random import Random

import pytest

from tardis.cli.commands.story.tree import lines_of
from tardis.web.access import token_hash
from tests.harness import wait_for


def story(router, event_id, query="", **options):
    return router.call(f"/v1/stories/{event_id}?{query}", **options)


def ids(found):
    return [event["id"].partition(":")[2] for event in found["events"]]


def publish_tree(router, name, causes):
    events = [
        {"type": name, "payload": "", "id": f"{name}:{own}", "cause": cause and f"{name}:{cause}"}
        for own, cause in causes
    ]
    return router.call("/v1/events", events)


def stops(router, receipt):
    (event,) = story(router, receipt["id"])["events"]
    return {delivery["client"]: delivery["stop"] for delivery in event["deliveries"]}


@pytest.mark.parametrize("seed", range(3))
def test_a_story_has_the_causes_and_effects_and_the_whole_one_all_that_they_led_to(router, name, seed):
    random = Random(seed)
    causes = {str(n): str(random.randrange(n)) if n and random.random() < 0.9 else None for n in range(60)}
    for part in (list(causes.items())[:30], list(causes.items())[30:]):
        publish_tree(router, name, part)
        router.call("/v1/events", [{"type": "noise", "payload": "x" * 600_000}] * 2)

    def line(each):
        return [each, *line(causes[each])] if each else []

    for asked in random.sample(list(causes), 8):
        assert ids(story(router, f"{name}:{asked}")) == [
            each for each in causes if each in line(asked) or asked in line(each)
        ]
        assert ids(story(router, f"{name}:{asked}", "whole=true")) == [
            each for each in causes if line(each)[-1] == line(asked)[-1]
        ]


def test_a_long_story_keeps_the_nearest_events_and_says_where_it_was_cut(router, name):
    publish_tree(router, name, [("root", None), ("a", "root"), *((f"far{n}", "a") for n in range(600)), ("b", "root")])
    found = story(router, f"{name}:root")
    assert (ids(found), found["cut"]) == (["root", "a", *(f"far{n}" for n in range(497)), "b"], True)
    assert [event["left_out"] for event in found["events"][:2]] == [0, 103]

    publish_tree(router, name, [(f"n{n}", (n and f"n{n - 1}") or None) for n in range(1200)])
    assert ids(story(router, f"{name}:n600")) == [f"n{n}" for n in range(350, 850)]
    assert "The story is longer" in router.cli("story", f"{name}:n600").stderr


def test_a_cause_means_the_newest_earlier_event_of_its_id(start_router):
    router = start_router(delivery_dedup_window="1ms")
    first, _ = publish_tree(router, "t", [("same", None), ("old", "same")])
    wait_for(lambda: not publish_tree(router, "t", [("same", "same")])[0]["duplicate"])
    wait_for(lambda: not publish_tree(router, "t", [("same", None)])[0]["duplicate"])
    publish_tree(router, "t", [("new", "same")])
    assert ids(story(router, "t:same", f"seq={first['seq']}")) == ["same", "old", "same"]
    assert [(event["seq"], event["cause_seq"]) for event in story(router, "t:new")["events"]] == [(4, None), (5, 4)]


def test_each_stop_says_why(router, name):
    def pull(client, **more):
        return router.pull(f"{name}-{client}", name, since="now", **more)

    def act(client, path, **body):
        router.call(f"/v1/clients/{name}-{client}/{path}", body)

    assert "No client id subscribed" in story(router, router.publish(name)["id"])["events"][0]["note"]
    for client in ("acks", "fails", "rejects", "paused", "discards", "busy"):
        pull(client)
    pull("limited", rate="1/h")
    assert (
        router.cli("subscribe", "--id", f"{name}-absent", name, "--since", "earliest", "--count", "1").returncode == 0
    )
    act("paused", "pause", types=[f"{name}*"])
    first, second = (router.publish(name, key="k") for _ in range(2))
    router.ack(f"{name}-acks", pull("acks"))
    router.ack(f"{name}-limited", pull("limited"))
    act("fails", "nack", leases=[pull("fails")[0]["lease"]], delay=1000, error="KeyError: 'x'")
    act("rejects", "nack", leases=[pull("rejects")[0]["lease"]], reject=True)
    act("discards", "pending/discard", seqs=[first["seq"]])

    reasons = {client.partition("-")[2]: stop and stop["reason"] for client, stop in stops(router, first).items()}
    assert reasons == {
        "acks": None,
        "limited": None,
        "fails": "failing",
        "rejects": "dead",
        "paused": "paused",
        "discards": "discarded",
        "busy": "busy",
        "absent": "no_node",
    }
    later = stops(router, second)
    assert later[f"{name}-limited"]["message"] == "It waits for the rate of 1/h."
    assert (
        later[f"{name}-fails"]["message"]
        == f"Its key 'k' is blocked by the earlier event {first['id']!r}, which keeps failing."
    )
    router.pull(f"{name}-absent", f"{name}.other")
    assert stops(router, first)[f"{name}-absent"]["reason"] == "no_handler"

    shown = router.cli("story", first["id"]).stdout
    assert "| KeyError: 'x'" in shown and "No running node has a handler" in shown
    for command in [line.split("$ tardis ")[1] for line in shown.splitlines() if "$ tardis " in line]:
        assert router.cli(*shlex.split(command)).returncode == 0, command
    mended = stops(router, first)
    assert [mended[f"{name}-{client}"]["reason"] for client in ("fails", "rejects", "paused")] == [
        "busy",
        "blocked",
        "busy",
    ]


def test_a_token_sees_only_what_it_could_trace(start_router):
    block = f'name = "mail"\nhash = "{token_hash("m" * 20)}"\nclients = ["mail"]\nsubscribe = ["mail"]'
    router = start_router(toml=f"[[auth.tokens]]\n{block}", auth_admin_token="a" * 20, token="a" * 20)
    for client in ("mail", "other"):
        router.pull(client, "mail", "secret")
    router.publish("secret", id="t:order", key="k")
    router.publish("mail", id="t:mail", key="k", cause="t:order")
    router.publish("secret", id="t:after", cause="t:mail")
    (event,) = story(router, "t:mail", "whole=true", token="m" * 20)["events"]
    assert [(each["client"], each["stop"]) for each in event["deliveries"]] == [
        ("mail", {"reason": "blocked", "message": "Its key is blocked by an earlier event."})
    ]
    router.call("/v1/events", [{"type": "secret", "payload": "", "cause": "t:mail"}] * 600)
    (event,) = story(router, "t:mail", token="m" * 20)["events"]
    assert (event["cause"], event["cause_seq"], event["left_out"]) == ("t:order", None, 0)
    statuses = [
        router.request(path, token="m" * 20)[0]
        for path in ("/v1/stories/t:order", "/v1/events?text=t", "/v1/status/causes")
    ]
    assert statuses == [404, 403, 403]


def test_the_commands_span_shards_and_name_one_that_is_away(start_router):
    routers = [start_router(cluster_shard=number, cluster_shards=2) for number in range(2)]
    url, keys = " ".join(router.url for router in routers), ["d", "a"]
    for own, cause, shard in [
        ("a", None, 0),
        ("b", "a", 1),
        ("c", "b", 0),
        ("d", "c", 1),
        ("e", "a", 1),
        ("f", None, 1),
    ]:
        routers[shard].publish(own, "order 4711", id=own, cause=cause, key=keys[shard])
    done = routers[0].cli("story", "c", "--url", url)
    assert [
        line.split("  ")[0 if line[0] != " " else -2].strip() for line in done.stdout.splitlines() if ", by " in line
    ] == ["a", "\u2514\u2500 b", "\u2514\u2500 c", "\u2514\u2500 d", "\u2514\u2500 e"]
    found = routers[0].cli("find", "4711", "--json", "--url", url).stdout.splitlines()
    assert [json.loads(line)["id"] for line in found] == list("fedcba")
    routers[1].kill()
    for command in (["story", "c"], ["find", "4711"]):
        done = routers[0].cli(*command, "--url", url)
        assert done.returncode == 1 and " c" in done.stdout and f"{routers[1].url} did not answer" in done.stderr


@pytest.mark.parametrize("places", [(None, None), ("here", "there")])
def test_events_that_name_each_other_as_causes_are_both_drawn(router, name, places):
    publish_tree(router, name, [("a", "b"), ("b", "a")])
    events = [each | {"router": at} for each, at in zip(story(router, f"{name}:a")["events"], places, strict=True)]
    drawn = [line.plain.split(", by ")[0] for line in lines_of(events, f"{name}:a") if ", by " in line.plain]
    assert drawn == [f"{name}  {name}:a", f"\u2514\u2500 {name}  {name}:b"]


def test_the_map_counts_which_types_lead_to_which(start_router):
    router = start_router()
    for number in range(3):
        router.publish("order", id=f"o{number}")
        router.publish("invoice", cause=f"o{number}", publisher="billing")
    router.publish("mail", cause="unknown")
    assert router.call("/v1/status/causes") == {
        "links": [{"cause": "order", "client": "billing", "type": "invoice", "count": 3}],
        "links_omitted": 0,
        "events": 7,
    }
