"""The router behind its own TLS, and behind nginx."""

import asyncio
import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import urllib.request

import pytest

from tardis_client import CannotConnect, Client
from tests.guides import blocks
from tests.harness import PATIENCE, TARDIS, environment, wait_for
from tests.web.peers import MIB, answer_on, dial, head, refusal, tardis_after, until_closed

TOKEN = "admin-5f1c9e0b7a2d4c68"
NGINX = shutil.which("nginx", path=os.environ.get("PATH", "") + ":/usr/sbin")

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")


class Certificate:
    """A new authority, and a certificate from it for 127.0.0.1."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.ca, self.cert, self.key = (folder / f"{name}.pem" for name in ("ca", "cert", "key"))
        new = "openssl req -x509 -days 1 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256"
        for options in [
            "-subj /CN=authority -keyout ca-key.pem -out ca.pem -addext keyUsage=keyCertSign",
            "-subj /CN=router -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca-key.pem "
            "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
        ]:
            subprocess.run(f"{new} {options}".split(), cwd=folder, check=True, capture_output=True)
        self.context = ssl.create_default_context(cafile=self.ca)
        self.settings = {"server_tls_cert": self.cert, "server_tls_key": self.key}

    def open(self, url, body=None):
        https = urllib.request.HTTPSHandler(context=self.context)
        request = urllib.request.Request(url, body and json.dumps(body).encode(), {"Authorization": f"Bearer {TOKEN}"})
        return urllib.request.build_opener(urllib.request.ProxyHandler({}), https).open(request, timeout=PATIENCE)


@pytest.fixture
def certificate(tmp_path):
    return Certificate(tmp_path / "tls")


async def assert_all_of_it_works(url, certificate):
    received, payload = asyncio.Queue(), "\x01" * MIB
    client = Client("library", url=url, token=TOKEN, ca_file=certificate.ca)
    client.on("t")(received.put)
    async with client:
        await client.ready(PATIENCE)
        await client.publish("t", payload, timeout=PATIENCE)
        assert json.load(certificate.open(f"{url}/v1/events", {"type": "t", "payload": payload}))["seq"] == 2
        for _ in range(2):
            assert (await asyncio.wait_for(received.get(), PATIENCE)).payload == payload
    pulled = json.load(certificate.open(f"{url}/v1/clients/a%20b%3F/pull", {"types": ["t"], "wait": 20}))
    assert pulled["events"][0]["payload"] == payload
    with certificate.open(f"{url}/v1/status/stream") as stream:
        status = json.loads(next(line for line in stream if line.startswith(b"data:"))[5:])
    assert [client["id"] for client in status["clients"]] == ["a b?", "http", "library"]
    with certificate.open(f"{url}/") as page:
        assert page.headers.get_content_type() == "text/html"


async def test_tls_serves_those_who_trust_its_certificate_and_no_others(start_router, certificate, tmp_path):
    router = start_router(auth_admin_token=TOKEN, **certificate.settings)
    assert router.url.startswith("https://")
    await assert_all_of_it_works(router.url, certificate)
    for url, ca_file in [
        (router.url, None),
        (router.url, Certificate(tmp_path / "other").ca),
        (router.url.replace("127.0.0.1", "localhost"), certificate.ca),
    ]:
        with pytest.raises(CannotConnect, match="CERTIFICATE_VERIFY_FAILED"):
            async with Client("shop", url=url, token=TOKEN, ca_file=ca_file) as client:
                await client.publish("t", "", timeout=PATIENCE)
    assert b"HTTP" not in until_closed(dial(router, head("GET", "/livez")))
    with certificate.context.wrap_socket(dial(router), server_hostname="127.0.0.1") as peer:
        peer.sendall(head("POST", "/v1/events", {"Content-Length": 16 * MIB}) + b" " * 16 * MIB)
        assert refusal(answer_on(peer)) == (401, "unauthorized")
    assert router.stop() == 0


def test_connections_that_never_finish_the_tls_handshake_are_counted_and_let_go(start_router, certificate):
    router = start_router(limits_connections=2, **certificate.settings)
    crowd = [dial(router) for _ in range(100)]
    assert until_closed(crowd.pop()) == b""
    crowd[0].setblocking(False)
    with pytest.raises(BlockingIOError):
        crowd[0].recv(1)
    assert router.stop() == 0
    for peer in crowd:
        peer.close()
    router.command = tardis_after("from tardis.web import connections; connections.HEAD_WITHIN = 0.1")
    assert until_closed(dial(router.start())) == b""


def test_sighup_takes_a_renewed_certificate_and_keeps_the_old_one_over_a_broken_one(start_router, certificate):
    router = start_router(**certificate.settings)
    certificate.key.write_text("half written")
    router.process.send(signal.SIGHUP)
    wait_for(lambda: "tokens reloaded" in router.log)
    assert "the certificate stays as it was" in router.log
    assert json.load(certificate.open(router.url + "/livez"))["alive"]
    renewed = Certificate(certificate.cert.parent)
    router.process.send(signal.SIGHUP)
    wait_for(lambda: router.log.count("tokens reloaded") == 2)
    assert json.load(renewed.open(router.url + "/livez"))["alive"]


def test_a_key_of_another_certificate_is_refused_at_start(certificate, tmp_path):
    other = Certificate(tmp_path / "other")
    env = environment(TARDIS_SERVER_TLS_CERT=str(certificate.cert), TARDIS_SERVER_TLS_KEY=str(other.key))
    result = subprocess.run(
        [*TARDIS, "serve", "--port", "0"], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60
    )
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1 and "matching pair" in line


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
@pytest.mark.parametrize("prefix", ["", "/tardis"])
async def test_the_documented_nginx_settings_work(start_router, spawn, certificate, tmp_path, prefix):
    router = start_router(auth_admin_token=TOKEN)
    location = blocks("docs/security.md", "nginx")[0].code
    location = location.replace("/tardis/", f"{prefix}/").replace(":8000", f":{router.port}")
    temporary = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    # A socket that is bound but not listening keeps the port from others, and nginx can still take it.
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        (tmp_path / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
            http {{
                access_log off; {temporary}
                server {{
                    listen 127.0.0.1:{port} ssl;
                    ssl_certificate {certificate.cert}; ssl_certificate_key {certificate.key};
                    {location}
                }}
            }}""")
        spawn([NGINX, "-e", "stderr", "-p", tmp_path, "-c", "nginx.conf"])
        wait_for(lambda: (tmp_path / "nginx.pid").exists())
    await assert_all_of_it_works(f"https://127.0.0.1:{port}{prefix}", certificate)
