import json
import signal
import socket
from contextlib import ExitStack, suppress
from urllib.request import ProxyHandler, build_opener

from tests.harness import TARDIS, wait_for


def page_of(demo):
    wait_for(lambda: "page: " in demo.stdout or demo.popen.poll() is not None)
    assert "page: " in demo.stdout, demo.stderr
    return demo.stdout.split("page: ")[1].split()[0]


def test_the_shop_trades_whatever_the_settings_and_leaves_nothing_behind(spawn, tmp_path):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "application.toml").write_text("not toml")
    ignored = {"TARDIS_CA_FILE": "missing.pem", "TARDIS_URL": "nonsense", "TARDIS_SERVER_PORT": "nonsense"}
    demo = spawn([*TARDIS, "demo", "--port", "0"], {"TMPDIR": str(tmp_path / "tmp"), **ignored})
    page = page_of(demo)

    def call(path, body=None):
        with build_opener(ProxyHandler({})).open(f"{page}v1/{path}", body) as answer:
            return json.load(answer)

    def counts(client_id):
        return next((client for client in call("status")["clients"] if client["id"] == client_id), {})

    def troubles():
        return {(item["kind"], item.get("client") or item.get("type")) for item in call("status")["attention"]}

    wanted = {
        ("dead", "accounts"),
        ("blocked_key", "warehouse"),
        ("no_nodes", "reports"),
        ("untaken", "cart.abandoned"),
    }
    wait_for(lambda: troubles() >= wanted and counts("reports")["pending"])
    wait_for(lambda: counts("mailer")["failed"] and counts("mailer")["delayed"])
    wait_for(lambda: counts("storefront")["published"] >= 2)
    assert call("clients/warehouse")["blocked_keys"][0]["event"]["id"] == "order.placed:4709"
    letter = call("clients/accounts/dead")["events"][0]
    assert letter["error"].startswith("Traceback") and letter["error"].endswith("KeyError: 'CHF'\n")
    call("clients/accounts/dead/resend", b"{}")
    wait_for(lambda: call(f"events/{letter['id']}")["deliveries"][0]["state"] == "acked")
    wait_for(lambda: call("status")["delayed"]["timers"])
    wait_for(lambda: any(each["limited"] for each in call("clients/analytics")["limits"]["subscriptions"].values()))
    assert [each["name"] for each in call("schedules")["schedules"]] == ["newsletter", "nightly"]
    call("clients/marketing/schedules/newsletter/run", b"{}")
    wait_for(lambda: call("clients/mailer")["limits"]["client"]["limited"] > 20)
    assert counts("billing")["nodes"] == 3
    assert counts("shop")["published"] > 0
    assert list((tmp_path / "tmp").glob("*/events/**/*.json"))
    assert (demo.stop(signal.SIGINT), demo.stderr) == (0, "")
    assert list((tmp_path / "tmp").iterdir()) == []
    assert not (tmp_path / "data").exists()


def test_it_finds_a_free_port_when_the_usual_one_is_taken(spawn):
    with ExitStack() as held:
        with suppress(OSError):  # Then it is taken already.
            held.enter_context(socket.create_server(("127.0.0.1", 8000)))
        demo = spawn([*TARDIS, "demo"])
        page = page_of(demo)
    assert not page.endswith(":8000/")
    assert f"tardis status --url {page.rstrip('/')}" in demo.stdout
    assert (demo.stop(), demo.stderr) == (0, "")


def test_a_chosen_port_that_is_taken_gives_one_line(spawn, held_port):
    held_port.listen()
    demo = spawn([*TARDIS, "demo", "--port", str(held_port.getsockname()[1])])
    assert demo.popen.wait(30) == 1
    assert demo.stderr.count("\n") == 1
    assert "is taken" in demo.stderr
