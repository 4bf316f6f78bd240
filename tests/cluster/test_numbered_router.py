"""One numbered router, and what it lets in."""

import json
import zlib

import pytest

from tardis_client import Refused
from tardis_client.protocol import shard_of
from tests.harness import PATIENCE

SETTINGS = {"cluster_shard": 0, "cluster_shards": 3}
OURS, THEIRS = "customer-4", "customer-5"


def test_the_hash_is_the_one_that_other_languages_are_told():
    assert zlib.crc32(b"123456789") == 0xCBF43926
    assert [shard_of(name, 3) for name in (OURS, THEIRS, "café")] == [0, 1, 2]


async def test_another_shards_key_or_id_is_refused_on_every_way_in(shared_router, clients, name):
    def refusal(body, **options):
        status, answer = shared_router.request("/v1/events", body, **options)
        return status, *map(answer["error"].get, ("code", "shard", "shards"))

    event, wrong = {"type": name, "payload": ""}, (409, "wrong_shard", 1, 3)
    assert refusal(event | {"key": THEIRS}) == refusal(event | {"id": THEIRS}) == wrong
    assert refusal([event | {"key": OURS}, event | {"key": THEIRS, "id": OURS}]) == wrong
    cloud = {"ce-specversion": "1.0", "ce-id": "1", "ce-source": "shop", "ce-type": name, "ce-partitionkey": THEIRS}
    assert refusal(b"text", headers=cloud | {"Content-Type": "text/plain"}) == wrong
    with pytest.raises(Refused, match="belongs to shard 1 of 3") as refused:
        await clients(shared_router, "shop").publish(name, "", key=THEIRS)
    assert (refused.value.code, refused.value.maybe_stored) == ("wrong_shard", False)
    from_file = shared_router.cli(
        "publish", "--file", "-", "--bookmark", name, input=json.dumps(event | {"key": THEIRS})
    )
    assert from_file.returncode == 1 and "belongs to shard 1 of 3" in from_file.stderr
    assert shared_router.call(f"/v1/events?type={name}")["events"] == []

    shared_router.call("/v1/events", [event, event | {"id": OURS}, event | {"key": OURS, "id": THEIRS}])
    assert shared_router.call("/healthz") == {"accepting_publishes": True, "shard": 0, "shards": 3}


def test_a_router_takes_a_new_number_only_once_its_keyed_work_is_done(start_router):
    router = start_router(**SETTINGS)
    router.pull("billing", "t")
    router.publish("t", key=OURS)
    router.publish("t")
    router.kill()
    for settings in (SETTINGS | {"cluster_shards": 4}, {}):
        router.settings = settings
        router.launch()
        assert router.process.popen.wait(PATIENCE) == 1
        assert "was shard 0 of 3 and cannot become" in router.log and "'billing' has 1" in router.log
    assert router.cli("check", "--data-dir", str(router.data)).returncode == 0
    router.settings = SETTINGS
    router.start().ack("billing", router.pull("billing", "t"))
    router.stop()
    router.settings = SETTINGS | {"cluster_shards": 4}
    assert (router.start().status()["shards"], router.counts("billing")["pending"]) == (4, 1)
