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

    def counts(client_id):
        with build_opener(ProxyHandler({})).open(f"{page}v1/status") as answer:
            return next((client for client in json.load(answer)["clients"] if client["id"] == client_id), {})

    wait_for(lambda: counts("mailer").get("acked") and counts("mailer")["failed"])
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
