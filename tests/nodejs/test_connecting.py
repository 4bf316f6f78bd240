"""URLs, tokens and certificates."""

import http.client
import http.server
import shutil
import threading
from contextlib import contextmanager

import pytest

from tests.web.test_tls_and_proxy import Certificate

TOKEN = "the-admin-token-of-this-test"
SETTINGS = {"auth_admin_token": TOKEN, "token": TOKEN}

BOTH = """
const client = new Client(NAME);
client.on(NAME, () => client.close());
for (const each of await Promise.all([client.publish(NAME, ""), client.run(), client.ready()].map(outcome))) {
  say(each?.code ? [each.name, each.code] : "fine");
}
"""
"""A program that says how `publish`, `run` and `ready` end."""


@contextmanager
def web_server(answer):
    """The URL of a server that answers each request with the status and body of `answer(request, body)`."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            status, body = answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@pytest.mark.parametrize(("path", "token", "code"), [("", "wrong", "unauthorized"), ("/wrong", TOKEN, "not_found")])
def test_a_wrong_token_or_path_ends_every_call(shared_router, node, path, token, code):
    assert node(shared_router.url + path, BOTH, TARDIS_TOKEN=token).result() == [["CannotConnect", code]] * 3


@pytest.mark.parametrize("answer", [(200, b"<html>"), (200, b"{}"), (301, b""), (404, b'{"detail": "no"}')])
def test_a_server_that_is_no_router_ends_every_call(node, answer):
    with web_server(lambda *_: answer) as url:
        for addresses in (url, f"{url}/a,{url}/b"):
            assert node(addresses, BOTH).result() == [["CannotConnect", "not_a_router"]] * 3


def test_a_path_prefix_works_and_a_gateways_errors_are_waited_out(shared_router, node):
    failures = [429, 502, 503, 504]

    def forward(request, body):
        if failures:
            return failures.pop(), b"<html>"
        upstream = http.client.HTTPConnection("127.0.0.1", shared_router.port)
        _, path = request.path.split("/under/here")
        upstream.request(request.command, path, body, {"Authorization": request.headers["Authorization"]})
        with upstream.getresponse() as response:
            answer = response.status, response.read()
        upstream.close()
        return answer

    with web_server(forward) as url:
        assert node(f"{url}/under/here/", BOTH, TARDIS_TOKEN=TOKEN).result() == ["fine"] * 3


def test_a_full_disk_fails_a_publish_at_once_and_does_not_end_run(node):
    code = """
    const client = new Client(NAME);
    client.on(NAME, () => {});
    const running = client.run();
    for (const error of await Promise.all([client.publish(NAME, ""), client.ready({ timeout: 1 })].map(outcome))) {
      say([error.name, error.code, error.maybeStored]);
    }
    await Promise.all([client.close(), running]);
    """
    with web_server(lambda *_: (507, b'{"error": {"code": "storage_full", "message": "the disk is full"}}')) as url:
        assert node(url, code).result() == [["Refused", "storage_full", False], ["TimedOut", "timeout", False]]


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_a_certificate_must_be_trusted(start_router, shared_router, node, tmp_path):
    certificate = Certificate(tmp_path / "tls")
    url = start_router(**certificate.settings).url
    assert node(url, BOTH).result() == [["CannotConnect", "bad_certificate"]] * 3
    assert node(url, BOTH, TARDIS_CA_FILE=str(certificate.ca)).result() == ["fine"] * 3
    assert node(shared_router.url.replace("http", "https"), BOTH).result() == [["CannotConnect", "not_a_router"]] * 3


def test_an_endpoint_that_cannot_work_is_refused_at_once_and_no_secret_is_repeated(shared_router, node):
    code = """
    const url = process.env.TARDIS_URL;
    const refused = (message, options) => assert.throws(() => new Client(NAME, options), (error) => {
      assert.match(error.message, message);
      return error instanceof CannotConnect && !error.message.includes("secret");
    });
    refused(/is a list of routers/, { url: `${url} ${url}` });
    refused(/must look like/, { url: url.replace("http://", "") });
    refused(/must look like/, { url: `${url},` });
    refused(/cannot hold a login/, { url: url.replace("//", "//me:secret@") });
    refused(/has 9 addresses; the limit is 8/, { url: Array(9).fill(url).join() });
    refused(/characters that no token has/, { token: "secret\\r\\nHost: x" });
    refused(/cannot use the CA file/, { caFile: "missing.pem" });
    say("checked");
    """
    assert node(shared_router.url, code).result() == ["checked"]
