"""Relays in processes of their own, with traffic, through kills, freezes and outages."""

import signal
import threading
from collections import defaultdict
from random import Random

import pytest
from sqlalchemy.orm import Session

from tardis_client.sqlalchemy import publish
from tests.harness import TARDIS, wait_for
from tests.outbox.rig import payloads, rows_left, sql, stored

RELAY = """
import os
from sqlalchemy import create_engine
from tardis_client.sqlalchemy import Relay

relay = Relay(create_engine(os.environ["DATABASE"]), "shop")
"""


@pytest.fixture
def start_relay(spawn, tmp_path, database_url):
    (tmp_path / "outbox.py").write_text(RELAY)
    return lambda url: spawn([*TARDIS, "worker", "outbox:relay"], {"TARDIS_URL": url, "DATABASE": database_url})


class Writers:
    """Threads that each commit numbered events under keys of their own, and roll some transactions back."""

    def __init__(self, engine, count):
        self.committed = defaultdict(list)
        self._engine, self._stop = engine, threading.Event()
        self._threads = [threading.Thread(target=self._write, args=[number]) for number in range(count)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _write(self, number):
        random, count = Random(number), 0
        while not self._stop.wait(0.02):
            events = [(f"{number}-{random.randrange(3)}", count := count + 1) for _ in range(random.randint(1, 4))]
            with Session(self._engine) as session:
                for key, payload in events:
                    publish(session, "order", f"n{payload}", key=key)
                session.flush()
                self._stop.wait(random.random() / 100)  # So that transactions commit out of order.
                if random.random() < 0.8:
                    session.commit()
                    for key, payload in events:
                        self.committed[key].append(f"n{payload}")


def by_key(events):
    found = defaultdict(list)
    for event in events:
        found[event["key"]].append(event["payload"])
    return found


def test_each_commit_is_published_once_and_in_order_by_two_relays_through_faults(engine, start_router, start_relay):
    router = start_router(delivery_dedup_window="1s")
    relays = [start_relay(router.url) for _ in range(2)]

    def make_progress():
        wanted = router.counts("shop").get("published", 0) + 30
        wait_for(lambda: router.counts("shop").get("published", 0) > wanted)

    def sender():
        ((holder,),) = sql(engine, "select holder from tardis_relay")
        return next(relay for relay in relays if f"-{relay.popen.pid}-" in holder)

    with Writers(engine, 3) as writers:
        make_progress()
        sender().kill()
        relays.append(start_relay(router.url))
        make_progress()
        router.kill()
        wait_for(lambda: rows_left(engine) > 100)
        router.start()
        make_progress()
        frozen = sender()
        frozen.send(signal.SIGSTOP)
        if engine.name != "sqlite":  # There, a frozen process may hold the lock on the whole database.
            make_progress()
        frozen.send(signal.SIGCONT)
        make_progress()
        assert sender().stop() == 0
        make_progress()
    wait_for(lambda: not rows_left(engine))
    assert by_key(stored(router)) == writers.committed
    assert not any("Traceback" in relay.stderr for relay in relays)


@pytest.mark.parametrize("database_url", ["postgresql"], indirect=True)
def test_a_relay_outlasts_its_database(engine, postgres, router, start_relay):
    relay = start_relay(router.url)
    for payload in ("before", "after"):
        with Session(engine) as session, session.begin():
            publish(session, "t", payload)
        wait_for(lambda: not rows_left(engine))
        engine.dispose()
        postgres.stop()
        wait_for(lambda: "keeps trying" in relay.stderr)
        postgres.start()
    assert (payloads(router), relay.stop()) == (["before", "after"], 0)
    assert postgres.password not in relay.stderr


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_rows_go_to_their_shards_and_are_looked_up_there(engine, start_router, start_relay):
    routers = [start_router(cluster_shard=number, cluster_shards=2, delivery_dedup_window="1ms") for number in range(2)]
    with Session(engine) as session, session.begin():
        for number in range(20):
            publish(session, "t", f"n{number}", key=str(number % 7) if number % 2 else None)
    sql(engine, "create table kept as select * from tardis_outbox")
    relay = start_relay(" ".join(router.url for router in routers))
    wait_for(lambda: not rows_left(engine))
    sql(engine, "update kept set sent_at = written_at")
    sql(engine, "insert into tardis_outbox select * from kept")
    wait_for(lambda: not rows_left(engine))
    each = [payloads(router) for router in routers]
    assert all(each) and sorted(each[0] + each[1]) == sorted(f"n{number}" for number in range(20))
    assert relay.stop() == 0
