"""`publish` and `cancel`."""

import asyncio
import json

from tests.harness import until
from tests.proxy import DOWN, Proxy


def test_every_field_of_an_event_reaches_its_handler(shared_router, node, name):
    code = """
    const client = new Client(NAME);
    client.on(NAME, async (event) => { say([event, event.json()]); await client.close(); });
    const fields = { id: NAME, key: "k/é", headers: { a: "b" }, timer: "t", group: "g", expires: new Date(4e12) };
    await client.publish(NAME, { at: new Date(0), left: undefined, text: "🙂" }, { ...fields, delay: "10ms" });
    await client.run();
    """
    [[event, parsed]] = node(shared_router.url, code).result()
    assert parsed == json.loads(event.pop("payload")) == {"at": "1970-01-01T00:00:00.000Z", "text": "🙂"}
    assert event.pop("seq") > 0 and event.pop("publishedAt").endswith("Z")
    assert event == dict.fromkeys(["type", "id", "publisher"], name) | {
        "key": "k/é",
        "headers": {"a": "b"},
        "cause": None,
        "timer": "t",
        "group": "g",
        "expires": "2096-10-02T07:06:40.000Z",
        "attempt": 1,
    }
    assert shared_router.counts(name)["acked"] == 1


def test_what_a_handler_publishes_has_its_event_as_cause_until_it_returns(shared_router, node, name):
    code = """
    const client = new Client(NAME), other = new Client(NAME), out = `${NAME}.out`;
    const late = new Promise((resolve) => client.on(NAME, async () => {
        await Promise.all([other.publish(out, "inside"), client.publish(out, "chosen", { cause: "mine" })]);
        setTimeout(() => resolve(other.publish(out, "late")), 50);
    }));
    await client.publish(NAME, "", { id: NAME });
    await Promise.race([client.run(), late]);
    await Promise.all([client.close(), other.close()]);
    """
    node(shared_router.url, code).result()
    found = shared_router.call(f"/v1/events?type={name}.out")["events"]
    assert {each["payload"]: each.get("cause") for each in found} == {"inside": name, "chosen": "mine", "late": None}


def test_overlapping_calls_are_stored_in_order_and_a_refusal_fails_only_its_own(shared_router, node):
    code = """
    const client = new Client(NAME);
    const odd = { 3: ["x", { id: NAME }], 4: ["x", { id: NAME }], 600: ["y", { id: NAME }], 900: ["x".repeat(2e7)] };
    const calls = Array.from({ length: 1200 }, (_, n) => client.publish(NAME, ...(odd[n] ?? [n, { key: "k" }])));
    say(await Promise.all(calls.map(outcome)));
    """
    [answers] = node(shared_router.url, code).result()
    large, conflict, repeat = (answers.pop(number) for number in (900, 600, 4))
    assert (large["name"], large["code"], large["maybeStored"]) == ("InvalidEvent", "too_large", False)
    assert (conflict["name"], conflict["code"], conflict["maybeStored"]) == ("Refused", "id_conflict", False)
    assert repeat == answers[3] | {"duplicate": True}
    seqs = [answer["seq"] for answer in answers]
    assert seqs == sorted(set(seqs))


def test_cancels_and_publishes_take_effect_in_the_order_of_their_calls(shared_router, node):
    code = """
    const client = new Client(NAME);
    for (const timer of ["..", "a/b?c#%é"]) {
      const set = (key) => client.publish(NAME, "", { timer, key, at: new Date(4e12) }).then(() => "set");
      const cancel = (key) => client.cancel(timer, { key });
      say(await Promise.all([cancel(), set("a&b"), set("c"), cancel("a&b"), cancel("a&b"), cancel(), cancel()]));
    }
    """
    assert node(shared_router.url, code).result() == [[False, "set", "set", True, False, True, False]] * 2


def test_what_json_would_change_and_bad_fields_are_refused_by_name(shared_router, node, name):
    code = """
    const client = new Client(NAME);
    const refused = (message, ...rest) => assert.rejects(client.publish(...rest), (error) => {
      assert.match(error.message, message);
      return error instanceof InvalidEvent && error.code === "invalid" && !error.maybeStored;
    });
    const lost = [NaN, Infinity, 1n, new Map(), new Set(), () => {}, Symbol(), Buffer.from("a"), new Date(NaN)];
    for (const value of [...lost, new Error("e"), Promise.resolve()]) {
      await refused(/^the payload must be/, NAME, value);
      await refused(/^the payload's "total" must be/, NAME, { order: { total: value } });
    }
    await refused(/not undefined/, NAME, undefined);
    await refused(/"1" must be .* not undefined/, NAME, [1, undefined]);
    const cycle = {};
    await refused(/circular/, NAME, Object.assign(cycle, { cycle }));
    await refused(/surrogate/, NAME, "\\ud800");
    await refused(/^type must be/, "a\\nb", "");
    await refused(/^key must be text .* not 17/, NAME, "", { key: 17 });
    await refused(/^headers must be a plain object/, NAME, "", { headers: new Map() });
    await refused(/^header a must be text/, NAME, "", { headers: { a: 1 } });
    await refused(/^delay must be .* not 'soon'/, NAME, "", { delay: "soon" });
    await refused(/^at must be a Date/, NAME, "", { at: Date.now() });
    await refused(/^timeout must be from 0.001 to 600 seconds/, NAME, "", { timeout: 5000 });
    await refused(/^an option must be one of .* not 'dealy'/, NAME, "", { dealy: 1 });
    await refused(/give delay or at too/, NAME, "", { timer: "t" });
    """
    node(shared_router.url, code).result()
    assert shared_router.call(f"/v1/events?type={name}")["events"] == []


async def test_a_publish_whose_answer_is_lost_is_stored_once(shared_router, node, name):
    async with Proxy(shared_router.port) as proxy:
        proxy.stall(DOWN)
        program = node(proxy.url, "say(await new Client(NAME).publish(NAME, 1));")
        await until(lambda: shared_router.counts(name).get("published"))
        proxy.cut()
        proxy.resume()
        [receipt] = await asyncio.to_thread(program.result)
    assert receipt["duplicate"] and shared_router.counts(name)["published"] == 1


async def test_a_timeout_says_whether_the_event_may_be_stored_and_under_which_id(shared_router, node, name):
    code = """
    const client = new Client(NAME);
    const first = outcome(client.publish(NAME, "first", { timeout: 2 }));
    await sleep(0);
    say(await outcome(client.publish(NAME, "second", { timeout: 0.1 })));
    say(await first);
    say(await client.publish(NAME, "first", { id: (await first).eventId }));
    """
    async with Proxy(shared_router.port) as proxy:
        proxy.stall(DOWN)
        program = node(proxy.url, code)
        await asyncio.to_thread(program.heard, 2)
        proxy.resume()
        unsent, unanswered, receipt = await asyncio.to_thread(program.result)
    assert (unsent["name"], unsent["code"], unsent["maybeStored"]) == ("TimedOut", "timeout", False)
    assert (unanswered["name"], unanswered["maybeStored"]) == ("TimedOut", True)
    assert (receipt["id"], receipt["duplicate"]) == (unanswered["eventId"], True)
    assert shared_router.counts(name)["published"] == 1


def test_publishes_to_a_router_that_is_down_are_bounded_and_certainly_not_stored(router, node):
    code = """
    const client = new Client(NAME, { grace: 0 });
    say(await outcome(client.publish(NAME, "", { timeout: 0.5 })));
    const waiting = Array.from({ length: 100_000 }, () => client.publish(NAME, "", { timeout: 600 }).catch((e) => e));
    say(await outcome(client.publish(NAME, "")));
    await client.close();
    assert((await Promise.all(waiting)).every((error) => error instanceof ClientClosed && !error.maybeStored));
    """
    router.kill()
    program = node(router.url, code)
    late, extra = program.result()
    assert (late["code"], late["maybeStored"]) == ("timeout", False) and "ECONNREFUSED" in late["message"]
    assert (extra["name"], extra["code"]) == ("Refused", "limit_reached")
    assert "ECONNREFUSED" in program.log
