"""`on`: what becomes of an event, and how handlers share a node."""

import signal

from tests.harness import wait_for

SETTINGS = {"delivery_retry_first": "20ms"}


def counted(router, client_id, **counts):
    wait_for(lambda: router.counts(client_id).items() >= counts.items())


def attempts(router, event_id):
    [delivery] = router.call(f"/v1/events/{event_id}")["deliveries"]
    return [(attempt["outcome"], attempt["error_summary"]) for attempt in delivery["attempts"]]


def test_what_a_handler_throws_decides_what_becomes_of_its_event(shared_router, node, name):
    code = """
    const client = new Client(NAME);
    const thrown = {
      error: new RangeError("%s \\u001b[2J\\ntardis: \\ud800"), null: null,
      retry: new Retry("later", { after: "1h" }), reject: new Reject("no"),
    };
    client.on(NAME, { maxAttempts: 2 }, async ({ payload }) => { if (payload in thrown) throw thrown[payload]; });
    client.on(`${NAME}.generator`, { maxAttempts: 1 }, function* () {});
    await serve(client);
    """
    program = node(shared_router.url, code).ready()
    for payload in ("fine", "error", "null", "retry", "reject"):
        shared_router.publish(name, payload, id=name + payload)
    shared_router.publish(f"{name}.generator")
    counted(shared_router, name, acked=1, dead=4, backing_off=1, in_flight=0)
    assert attempts(shared_router, f"{name}null") == [("failed", "null")] * 2
    assert attempts(shared_router, f"{name}retry") == [("failed", "Retry: later")]
    assert attempts(shared_router, f"{name}reject") == [("rejected", "Reject: no")]
    wait_for(lambda: "(attempt 2) failed: RangeError: %s \\u001b[2J\n    tardis: " in program.log)
    assert "later" not in program.log


def test_an_event_of_several_handlers_is_acked_once_after_all(shared_router, node, name):
    code = """
    const client = new Client(NAME);
    const first = (event) => say(["first", event.attempt]);
    client.on([`${NAME}.*`, `${NAME}*.a*d`], first);
    client.on(`${NAME}.added`, first);
    client.on([`${NAME}.add*ded`, `${NAME}.a`, `${NAME}*x*`], () => say("no match"));
    client.on(`${NAME}.*`, { maxAttempts: 5 }, async (event) => {
      if (event.attempt === 1) throw new Retry();
      say(["second", event.attempt]);
      await told("finish");
    });
    await serve(client);
    """
    program = node(shared_router.url, code).ready()
    shared_router.publish(f"{name}.added")
    assert program.heard(3) == [["first", 1], ["first", 2], ["second", 2]]
    assert shared_router.counts(name)["acked"] == 0
    program.tell("finish")
    counted(shared_router, name, acked=1, pending=0)


def test_handlers_share_the_slots_and_no_event_is_taken_without_one(shared_router, node, name):
    code = """
    const client = new Client(NAME, { concurrency: 3 });
    client.on(`${NAME}.idle`, { batch: 5 }, () => {});
    for (const type of ["a", "b"]) client.on(`${NAME}.${type}`, async () => { say(type); await told("finish"); });
    await serve(client);
    """
    program = node(shared_router.url, code).ready()
    for kind in "aaaabbbb":
        shared_router.publish(f"{name}.{kind}")
    program.heard(3)
    assert shared_router.counts(name)["delivered"] == 3
    program.tell("finish")
    counted(shared_router, name, acked=8, delivered=8)


def test_priorities_hold_among_handlers_of_events_and_of_batches(shared_router, node, name):
    code = """
    const client = new Client(NAME, { concurrency: 1 });
    client.on(`${NAME}.low`, () => say("low"));
    client.on(`${NAME}.batch`, { priority: 1, batch: 2 }, (events) => say(events.length));
    client.on(`${NAME}.high`, { priority: 2 }, () => say("high"));
    client.on(`${NAME}.first`, async () => { say("first"); await told("published"); });
    await serve(client);
    """
    program = node(shared_router.url, code).ready()
    shared_router.publish(f"{name}.first")
    program.heard(1)
    for kind in ["low", "batch", "high"] * 2:
        shared_router.publish(f"{name}.{kind}")
    program.tell("published")
    assert program.heard(6) == ["first", "high", "high", 2, "low", "low"]


def test_a_failing_batch_is_halved_until_the_event_at_fault_is_alone(shared_router, node, name):
    code = """
    const client = new Client(NAME);
    client.on(NAME, { batch: 4, batchWait: "1h" }, (events) => {
      say(events.map((event) => event.payload).join(""));
      if (events.some((event) => event.payload === "c")) throw new Reject("c is bad");
    });
    await serve(client);
    """
    program = node(shared_router.url, code).ready()
    shared_router.call("/v1/events", [{"type": name, "payload": each, "key": "k"} for each in "abcd"])
    counted(shared_router, name, acked=3, dead=1)
    assert program.said == ["abcd", "ab", "cd", "c", "d"]


def test_a_timeout_aborts_the_signal_and_the_slot_stays_taken_until_the_handler_ends(start_router, node, name):
    code = """
    const client = new Client(NAME, { concurrency: 1 });
    const handle = async (event, { signal }) => {
      await once(signal, "abort");
      say(signal.reason.message);
      await told("end");
    };
    client.on("own", { timeout: "100ms", maxAttempts: 1 }, handle);
    client.on("default", { maxAttempts: 1 }, handle);
    await serve(client);
    """
    router = start_router(delivery_handler_limit="300ms")
    program = node(router.url, code).ready()
    router.publish("own")
    router.publish("default")
    wait_for(lambda: "ignores its signal" in program.log)
    counted(router, name, dead=1, delivered=1)
    program.tell("end")
    assert program.heard(2) == [f"the handler ran past its timeout of {seconds} s" for seconds in (0.1, 0.3)]
    counted(router, name, dead=2, acked=0)


def test_an_event_that_expires_in_the_nodes_hands_never_starts_whatever_its_clock_says(shared_router, node, name):
    code = """
    const client = new Client(NAME);
    Date.now = () => 0;
    client.on(NAME, (event) => {
      say(event.payload);
      while (!existsSync("expired"));
    });
    await serve(client);
    """
    program = node(shared_router.url, code).ready()
    events = [{"payload": "blocks"}, {"payload": "late", "expires": 1}, {"payload": "in time", "expires": "1h"}]
    shared_router.call("/v1/events", [event | {"type": name} for event in events])
    shared_router.publish(f"{name}.clock", delay=1)
    program.heard(1)
    assert shared_router.pull(f"{name}-clock", f"{name}.clock", wait=25)
    program.tell("expired")
    counted(shared_router, name, acked=2, expired=1)
    assert program.said == ["blocks", "in time"]


def test_the_node_that_started_last_sets_the_options_and_a_reconnect_changes_none(router, node, name):
    old = """
    const client = new Client(NAME, { rate: "500/s", maxInFlight: 9 });
    const options = { maxAttempts: 3, rate: "100/s", maxInFlight: 4, maxPerGroup: 2, priority: -1, timeout: "1m" };
    client.on("a", { ...options, backoff: ["1s", 60], batch: 5, batchWait: 0 }, () => {});
    client.on("old", () => say("old"));
    await serve(client);
    """
    new = """
    const client = new Client(NAME, { maxInFlight: 7 });
    client.on("a", { batch: 8 }, () => {});
    await serve(client);
    """

    def options():
        limits = router.call(f"/v1/clients/{name}")["limits"]
        return limits["client"]["options"], limits["subscriptions"]["a"]["options"]

    first = node(router.url, old).ready()
    limits = {"rate": "100/s", "max_in_flight": 4, "max_per_group": 2}
    others = {"max_attempts": 3, "priority": -1, "timeout": 60, "backoff": [1, 60], "batch": 5, "batch_wait": 0}
    assert options() == ({"rate": "500/s", "max_in_flight": 9}, limits | others)
    assert node(router.url, new).ready().process.stop() == 0
    router.stop(signal.SIGTERM)
    router.start().publish("old")
    first.heard(1)
    assert options() == ({"max_in_flight": 7}, {"batch": 8})


def test_schedules_are_stored_and_tick(shared_router, node, name):
    code = """
    const client = new Client(NAME);
    client.every("100ms", { name: "often", maxAttempts: 1 }, (tick) => say(tick.type));
    client.cron("0 2 1 1 *", { name: "yearly", tz: "Europe/Berlin" }, () => {});
    await serve(client);
    """
    assert node(shared_router.url, code).heard(2)[:2] == [f"schedule.{name}.often"] * 2
    stored = [each for each in shared_router.call("/v1/schedules")["schedules"] if each["client"] == name]
    assert {each["name"]: each["every"] or each["tz"] for each in stored} == {"often": 0.1, "yearly": "Europe/Berlin"}


def test_a_bad_argument_throws_on_its_own_line(shared_router, node, name):
    code = """
    const refused = (message, call) => assert.throws(call, { message });
    refused(/client id must be/, () => new Client("a/b"));
    refused(/client id must be/, () => new Client({ url: "x" }));
    refused(/^concurrency must be a whole number from 1 to 4096, not 0/, () => new Client(NAME, { concurrency: 0 }));
    const client = new Client(NAME);
    const on = (...rest) => () => client.on(...rest, () => {});
    await assert.rejects(client.run(), /needs a handler/);
    refused(/^an option must be one of .*maxAttempts.* not 'max_attempts'/, on("a", { max_attempts: 1 }));
    refused(/^rate must be text like/, on("a", { rate: 5 }));
    refused(/^backoff must be the first and the longest/, on("a", { backoff: ["1h", "1s"] }));
    refused(/^since, unless/, on("a", { since: "yesterday" }));
    refused(/^batchWait needs batch/, on("a", { batchWait: 1 }));
    refused(/^a type must be/, on([]));
    refused(/^the options must be an object, not 'b'/, on("a", "b"));
    refused(/must be the handler/, () => client.on("a", () => {}, { priority: 1 }));
    refused(/^name must be/, () => client.every(1, {}, () => {}));
    refused(/^after must be/, () => new Retry({ after: -1 }));
    on(`${NAME}.*`, { priority: 1 })();
    refused(/differ in their options/, on(`${NAME}.*`, { priority: 2 }));
    refused(/overlaps/, on("*.urgent", { batch: 2 }));
    client.cron("not cron", { name: "job" }, () => {});
    refused(/has a handler already/, () => client.every(1, { name: "job" }, () => {}));
    const running = outcome(client.run());
    refused(/before calling run/, on("late"));
    say(await running);
    """
    [error] = node(shared_router.url, code).result()
    assert (error["name"], error["code"]) == ("CannotConnect", "invalid") and "five fields" in error["message"]
    assert shared_router.counts(name) == {}
