import json
import re
import shutil
import signal
import subprocess
import sys

import pytest

from tests.guides import ROOT
from tests.harness import environment, wait_for

SHOP = ROOT / "examples/shop"

pytestmark = pytest.mark.skipif(not all(map(shutil.which, ["node", "curl"])), reason="it needs Node.js and curl")


def test_one_command_runs_the_shop_and_each_order_is_mailed_once(spawn, tmp_path):
    shop = spawn([sys.executable, SHOP / "run.py"], {"TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"})
    try:
        order = wait_for(lambda: re.search(r"curl .*\n", shop.stdout), timeout=60)[0]
        answers = [
            json.loads(subprocess.check_output(command, shell=True, env=environment(no_proxy="*"), timeout=60))
            for command in (order, order, order.replace("teapot", "mug"))
        ]
        wait_for(lambda: shop.stdout.count("mailed") == 4 and shop.stdout.count("running a node") == 2)
    finally:
        assert shop.stop(signal.SIGINT) == 0, shop.stdout + shop.stderr
    assert [answer.get("duplicate") for answer in answers[:2]] == [False, True]
    assert answers[2] == {"detail": "Another order has this number."}
    assert sorted(re.findall(r"mailed (\w+) an invoice of (\S+) for order (\d)", shop.stdout)) == [
        ("ada", "19.90", "1"),
        ("ada", "19.90", "4"),
        ("ada", "6.50", "3"),
        ("grace", "6.50", "2"),
    ]
    assert "Traceback" not in shop.stdout + shop.stderr
    assert not list(tmp_path.glob("tardis-shop-*"))


def test_the_node_consumer_acks_nacks_and_outlasts_the_router(router, spawn):
    mailer = spawn(["node", SHOP / "mailer.mjs"], {"TARDIS_URL": router.url})
    router.publish("invoice.issued", "not JSON")
    wait_for(lambda: router.counts("mailer").get("failed"))
    router.kill()
    router.start()
    router.publish("invoice.issued", {"order": 1, "customer": "ada", "total": "1"})
    wait_for(lambda: router.counts("mailer")["acked"] == 1)
    assert mailer.stop() == 0
