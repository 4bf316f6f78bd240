import json
import re
import shutil
import signal
import subprocess
import sys

import pytest

from tests.guides import ROOT
from tests.harness import environment, wait_for

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ["node", "npm", "curl"])), reason="it needs Node.js, npm and curl"
)


def test_one_command_runs_the_shop_and_each_order_is_mailed_and_picked_up_once(spawn, tmp_path):
    clone = tmp_path / "clone"
    for folder in ("examples/shop", "client/node"):
        shutil.copytree(ROOT / folder, clone / folder, ignore=shutil.ignore_patterns("node_modules", "dist"))
    subprocess.run(["make", "-f", ROOT / "Makefile", "examples/shop/node_modules"], cwd=clone, check=True)
    shop = spawn(
        [sys.executable, clone / "examples/shop/run.py"], {"TMPDIR": str(tmp_path), "PYTHONDONTWRITEBYTECODE": "1"}
    )
    try:
        order = wait_for(lambda: re.search(r"curl .*\n", shop.stdout), timeout=60)[0]
        answers = [
            json.loads(subprocess.check_output(command, shell=True, env=environment(no_proxy="*"), timeout=60))
            for command in (order, order, order.replace("teapot", "mug"))
        ]
        wait_for(lambda: shop.stdout.count("mailed") == shop.stdout.count("will pick up") == 4)
        wait_for(lambda: shop.stdout.count("running a node of 'billing'") == 2)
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
    assert re.findall(r"will pick up order (\d) for ada", shop.stdout) == ["1", "3", "4"]
    assert "Traceback" not in shop.stdout + shop.stderr
    assert not list(tmp_path.glob("tardis-shop-*"))
