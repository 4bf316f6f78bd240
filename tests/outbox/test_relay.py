"""The relay, on SQLAlchemy, with real databases and a real router."""

import asyncio
import os
import signal
import time
from contextlib import suppress
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from tardis.web.access import token_hash
from tardis_client import CannotConnect, InvalidEvent, TimedOut
from tardis_client._outbox import lease, relay
from tardis_client._outbox.rounds import ROUND_SIZE, next_round
from tardis_client._outbox.table import OutboxTable, Row
from tardis_client.sqlalchemy import Relay, cancel, metadata, publish
from tests.harness import until
from tests.outbox.rig import payloads, rows_left, sql, stored

SETTINGS = {"limits_payload": "1KiB"}
on_postgres = pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def router(shared_router):
    return shared_router


def drain(engine, router):
    asyncio.run(Relay(engine, "shop", url=router.url).drain())


def timers(router, name):
    return sorted(event["payload"] for event in router.call(f"/v1/delayed?timer={name}*")["events"])


def test_only_what_is_committed_is_published(engine, router, name):
    with Session(engine) as session:
        publish(session, name, "rolled back")
        session.flush()
        session.rollback()
        event_id = publish(session, name, "caf\u00e9 \0 100% :x", key="k", headers={"a": "b"}, group="g")
        with pytest.raises(KeyError), session.begin_nested():
            publish(session, name, "savepoint")
            raise KeyError
        session.commit()
    drain(engine, router)
    (event,) = router.call(f"/v1/events?type={name}")["events"]
    assert (event["id"], event["payload"], event["publisher"]) == (event_id, "caf\u00e9 \0 100% :x", "shop")
    assert (event["key"], event["headers"], event["group"], rows_left(engine)) == ("k", {"a": "b"}, "g", 0)


async def test_an_async_session_and_engine_work_alike(engine, database_url, router, name):
    url = database_url.replace("sqlite:", "sqlite+aiosqlite:").replace("+psycopg", "+asyncpg")
    async_engine = create_async_engine(url)
    async with Relay(async_engine, "shop", url=router.url):
        async with AsyncSession(async_engine) as session, session.begin():
            for number in range(3):
                publish(session, name, str(number), key="k")
            publish(session, name, "timer", timer=name, delay="1h")
        await until(lambda: timers(router, name))
    await async_engine.dispose()
    assert payloads(router, name) == ["0", "1", "2", "timer"]


@on_sqlite
def test_a_bad_event_is_refused_where_it_is_written(engine):
    with Session(engine) as session:
        for bad in ({"key": ""}, {"timer": "t"}, {"delay": -1}, {"at": datetime(2030, 1, 1)}, {"expires": "soon"}):
            with pytest.raises(InvalidEvent):
                publish(session, "t", "", **bad)
        with pytest.raises(InvalidEvent, match="JSON"):
            publish(session, "t", {"n": float("nan")})
        with pytest.raises(InvalidEvent):
            cancel(session, "")
        assert not session.new


@on_sqlite
def test_due_time_and_expiry_count_from_when_the_row_is_written(engine, router, name, monkeypatch):
    written = time.time() - 1000
    with monkeypatch.context() as patch, Session(engine) as session, session.begin():
        patch.setattr(time, "time", lambda: written)
        event_id = publish(session, name, "", delay="1h", expires="10m")
    drain(engine, router)
    event = router.call(f"/v1/events/{event_id}")
    times = [datetime.fromisoformat(event[field]).timestamp() - written for field in ("due", "expires")]
    assert times == pytest.approx([3600, 4200], abs=0.01)


@on_postgres
def test_a_transaction_that_commits_after_a_later_one_is_not_passed_over(engine, router, name):
    with Session(engine) as slow, Session(engine) as quick:
        publish(slow, name, "slow")
        slow.flush()
        publish(quick, name, "quick")
        quick.commit()
        drain(engine, router)
        slow.commit()
    drain(engine, router)
    assert payloads(router, name) == ["quick", "slow"]


@pytest.mark.parametrize("mend", ["delete from tardis_outbox", "update tardis_outbox set error = null, event = '{}'"])
def test_a_refused_row_is_set_aside_and_blocks_only_its_key(engine, router, name, caplog, mend):
    with Session(engine) as session, session.begin():
        for key, payload in [("a", "a1"), ("a", "x" * 2000), ("a", "a3"), ("b", "b1"), (None, "y" * 2000), (None, "z")]:
            publish(session, name, payload, key=key)
    drain(engine, router)
    with Session(engine) as session, session.begin():
        publish(session, name, "a4", key="a")
    drain(engine, router)
    assert sorted(payloads(router, name)) == ["a1", "b1", "z"]
    assert "later events of 'a' wait for it: too_large: payload is 2 KiB" in caplog.text
    assert len(sql(engine, "select id from tardis_outbox where error like 'too_large%'")) == 2

    sql(engine, mend.replace("'{}'", "replace(event, 'xx', '')") + " where error is not null and event_key = 'a'")
    drain(engine, router)
    assert payloads(router, name)[3:] == [""] * ("update" in mend) + ["a3", "a4"]


@on_sqlite
def test_a_chosen_id_is_stored_once_and_one_with_other_content_is_set_aside(engine, router, name):
    with Session(engine) as session, session.begin():
        for payload in ("same", "same", "other"):
            publish(session, name, payload, id=name, key="k")
    sql(engine, "update tardis_outbox set sent_at = written_at where id = 3")
    drain(engine, router)
    sql(engine, "update tardis_outbox set error = null")  # A lookup must not take it for the first.
    drain(engine, router)
    assert payloads(router, name) == ["same"]
    assert sql(engine, "select id, substr(error, 1, 11) from tardis_outbox") == [(3, "id_conflict")]


def test_a_marked_row_is_looked_up_when_the_router_has_forgotten_its_id(engine, start_router, monkeypatch):
    router = start_router(delivery_dedup_window="50ms")
    with Session(engine) as session, session.begin():
        for number in range(3):
            publish(session, "t", str(number), key="k")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(OutboxTable, "delete", lambda *_: 1 / 0)
        drain(engine, router)
    with Session(engine) as session, session.begin():
        publish(session, "t", "3", key="k")
    sql(engine, "update tardis_outbox set sent_at = written_at")  # The last was marked, and never sent.
    asyncio.run(
        until(lambda: not router.publish("probe", id="probe")["duplicate"] and len(stored(router, "probe")) > 2)
    )
    drain(engine, router)
    assert payloads(router, "t") == ["0", "1", "2", "3"]


def test_a_timer_that_was_moved_or_cancelled_in_time_does_not_fire_after_an_outage(engine, router, name, monkeypatch):
    clock = iter(range(int(time.time()) - 9000, 2**40))
    with monkeypatch.context() as patch, Session(engine) as session, session.begin():
        patch.setattr(time, "time", lambda: next(clock))
        for number in range(600):
            publish(session, name, f"moved {number}", timer=f"{name}.moved", key="k", delay="1h")
        publish(session, name, "cancelled", timer=f"{name}.gone", key="k", delay="1h")
        publish(session, name, "too late", timer=f"{name}.gone", delay=0)
        cancel(session, f"{name}.gone")
    drain(engine, router)
    assert sorted(payloads(router, name)) == ["moved 599", "too late"]


STEP = st.tuples(st.sampled_from(["set", "cancel", "plain"]), st.sampled_from("xy"), st.sampled_from([None, "a", "b"]))


def test_timers_end_as_if_called_directly_whenever_the_relay_crashes(router, tmp_path, monkeypatch, name):
    engine, runs, delete = create_engine(f"sqlite:///{tmp_path}/shop.db"), iter(range(1000)), OutboxTable.delete
    metadata.create_all(engine)

    @settings(max_examples=25)
    @given(st.lists(st.lists(STEP, max_size=6), max_size=3), st.lists(st.booleans(), max_size=8))
    def check(transactions, crashes):
        prefix, waiting, plain = f"{name}-{next(runs)}.", {}, {"a": [], "b": []}

        async def crash_or_delete(table, ids):
            if crashes and crashes.pop():
                raise ConnectionError
            await delete(table, ids)

        monkeypatch.setattr(OutboxTable, "delete", crash_or_delete)
        for outer, steps in enumerate(transactions):
            with Session(engine) as session, session.begin():
                for inner, (step, timer, key) in enumerate(steps):
                    payload = f"{outer}.{inner}"
                    if step == "set":
                        publish(session, "later", payload, timer=prefix + timer, key=key, delay="1h")
                        waiting[timer, key] = payload
                    elif step == "cancel":
                        cancel(session, prefix + timer, key=key)
                        waiting = {(t, k): p for (t, k), p in waiting.items() if t != timer or key not in (None, k)}
                    elif key:
                        publish(session, prefix, payload, key=key)
                        plain[key].append(payload)
            while rows_left(engine):
                with suppress(ConnectionError):
                    drain(engine, router)
        assert timers(router, prefix) == sorted(waiting.values())
        events = router.call(f"/v1/events?type={prefix}")["events"][::-1]
        assert {key: [event["payload"] for event in events if event["key"] == key] for key in plain} == plain

    check()


@on_sqlite
def test_a_token_that_may_only_publish_is_enough_and_a_wrong_one_ends_the_relay(engine, start_router):
    block = f'name = "shop"\nhash = "{token_hash("s" * 20)}"\nclients = ["shop"]\npublish = ["order.*"]'
    router = start_router(toml=f"[[auth.tokens]]\n{block}", auth_admin_token="a" * 20, token="a" * 20)
    with Session(engine) as session, session.begin():
        publish(session, "order.placed", "allowed")
        publish(session, "invoice.paid", "forbidden")
    sql(engine, "update tardis_outbox set sent_at = written_at")
    with pytest.raises(CannotConnect):
        asyncio.run(Relay(engine, "shop", url=router.url, token="wrong").run())
    asyncio.run(Relay(engine, "shop", url=router.url, token="s" * 20).drain())
    assert payloads(router) == ["allowed"]
    assert sql(engine, "select error from tardis_outbox") == [
        ("forbidden: the token 'shop' may not publish 'invoice.paid'",)
    ]


def write(engine, *calls):
    with Session(engine) as session, session.begin():
        for call in calls:
            call(session)


def test_one_timer_name_under_many_keys_takes_one_round():
    rows = [Row(number, "t" if number % 2 else None, f"user-{number}", "remind", 0, None) for number in range(100)]
    assert next_round(rows, ROUND_SIZE) == rows


@on_sqlite
async def test_two_relays_get_through_a_lookup_that_outlasts_the_lease(engine, router, name, monkeypatch):
    async def slowly(*arguments, real=relay._RelayClient.stored_among):
        await asyncio.sleep(2)
        return await real(*arguments)

    monkeypatch.setattr(relay._RelayClient, "stored_among", slowly)
    monkeypatch.setattr(lease, "LASTS", 1)
    monkeypatch.setattr(lease, "RENEW_AFTER", 0.2)
    write(engine, lambda session: publish(session, name, "once"))
    sql(engine, "update tardis_outbox set sent_at = written_at")
    async with Relay(engine, "shop", url=router.url), Relay(engine, "shop", url=router.url):
        await until(lambda: not rows_left(engine))
    assert payloads(router, name) == ["once"]


@on_sqlite
async def test_a_cancel_that_was_read_before_another_relay_sent_it_is_not_sent_again(engine, router, name, monkeypatch):
    async def overtaken(table, most, real=OutboxTable.sendable):
        rows = await real(table, most)
        monkeypatch.setattr(OutboxTable, "sendable", real)
        write(engine, lambda session: publish(session, name, "newer", timer=name, delay="1h"))
        await Relay(engine, "shop", url=router.url).drain()
        return rows

    write(engine, lambda session: cancel(session, name))
    monkeypatch.setattr(OutboxTable, "sendable", overtaken)
    await Relay(engine, "shop", url=router.url).drain()
    assert timers(router, name) == ["newer"]


@on_sqlite
async def test_rounds_shrink_to_what_a_slow_link_can_carry(engine, router, name, monkeypatch):
    async def narrow(client, events, timeout, real=relay._RelayClient.publish_many):
        if len(events) > 20:
            raise TimedOut("too slow", "timeout")
        return await real(client, events, timeout=timeout)

    monkeypatch.setattr(relay._RelayClient, "publish_many", narrow)
    monkeypatch.setattr(relay, "TROUBLE_WAIT", 0.05)
    write(engine, lambda session: [publish(session, name, f"n{number}", key="k") for number in range(200)])
    async with Relay(engine, "shop", url=router.url):
        await until(lambda: not rows_left(engine))
    assert payloads(router, name) == [f"n{number}" for number in range(200)]


@on_postgres
async def test_a_relay_leaves_a_connection_that_hangs(engine, database_url, router, name, monkeypatch, caplog):
    monkeypatch.setattr(relay, "STATEMENT_WITHIN", 1)
    own = create_engine(database_url, connect_args={"application_name": name})
    async with Relay(own, "shop", url=router.url) as running:
        assert not running.is_ready
        await until(lambda: running.is_ready)
        ((pid,),) = sql(engine, f"select pid from pg_stat_activity where application_name = '{name}'")
        os.kill(pid, signal.SIGSTOP)
        try:
            write(engine, lambda session: publish(session, name, "sent"))
            await until(lambda: not rows_left(engine) and "the database has not answered" in caplog.text)
        finally:
            os.kill(pid, signal.SIGCONT)
    own.dispose()


@on_postgres
def test_the_relay_reads_the_schema_to_which_the_engine_writes(engine, router, name):
    sql(engine, 'create schema "Tenant 1"')
    tenant = engine.execution_options(schema_translate_map={None: "Tenant 1"})
    metadata.create_all(tenant)
    write(tenant, lambda session: publish(session, name, "theirs"))
    drain(tenant, router)
    assert payloads(router, name) == ["theirs"]
    with engine.connect() as connection, pytest.raises(TypeError, match="must be a Session"):
        publish(connection, name, "")
