"""Peers that speak to a router without the library, and so can get it wrong."""

import hashlib
import http.client
import json
import re
import socket
import sys
from pathlib import Path

import pytest
from websockets.frames import BINARY, Frame
from websockets.sync.client import connect

from tests.harness import PATIENCE

KIB, MIB = 1024, 1024**2
HANDSHAKE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="memory is read from /proc")


def tardis_after(code):
    """The `tardis` command, with this run first: it shortens a fixed wait, or slows the disk."""
    return [sys.executable, "-c", f"{code}\nfrom tardis.cli.main import main\nmain()"]


def memory(router, field="VmHWM"):
    """The most that the router has had resident, in MiB."""
    status = Path(f"/proc/{router.process.popen.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) // KIB


def token_block(secret, **rights):
    fields = {"name": secret.partition("-")[0], "hash": "sha256:" + hashlib.sha256(secret.encode()).hexdigest()}
    return "[[auth.tokens]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in (fields | rights).items())


def refusal(answer):
    """The status and code of an answer, which must have the one shape of a refusal."""
    status, body = answer
    assert body.keys() == {"error"} and body["error"].keys() == {"code", "message"}, body
    return status, body["error"]["code"]


def head(method, path, headers=()):
    lines = [f"{method} {path} HTTP/1.1", *(f"{k}: {v}" for k, v in ({"Host": "127.0.0.1"} | dict(headers)).items())]
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


def post(path, body, headers=()):
    data = json.dumps(body).encode()
    return head("POST", path, {"Content-Length": len(data), **dict(headers)}) + data


def dial(router, data=b""):
    peer = socket.create_connection(("127.0.0.1", router.port), timeout=PATIENCE)
    peer.sendall(data)
    return peer


def response_on(peer):
    response = http.client.HTTPResponse(peer)
    response.begin()
    return response


def answer_on(peer):
    with response_on(peer) as response:
        return response.status, json.load(response)


def exchange(router, data):
    with dial(router, data) as peer:
        return answer_on(peer)


def receive_until(peer, text):
    data = b""
    while text not in data:
        data += peer.recv(MIB) or pytest.fail(f"closed before {text} came: {data[-200:]}")


def until_closed(peer):
    """All that the router still sends."""
    data = bytearray()
    with peer:
        try:
            while chunk := peer.recv(MIB):
                data += chunk
        except ConnectionError:
            pass
    return bytes(data)


def hello(client="shop", node="n1", **fields):
    return {"op": "hello", "version": 1, "client": client, "node": node, "instance": "abcdefgh", **fields}


def frame(data, opcode=BINARY, fin=True):
    data = data if isinstance(data, bytes) else json.dumps(data).encode()
    return Frame(opcode, data, fin).serialize(mask=True)


def upgraded(router, **who):
    """A plain socket on which a WebSocket is open and welcomed."""
    peer = dial(router, head("GET", "/v1/ws", HANDSHAKE))
    assert peer.recv(KIB).startswith(b"HTTP/1.1 101")
    peer.sendall(frame(hello(**who)))
    assert b"welcome" in peer.recv(KIB)
    return peer


class Node:
    """A WebSocket that sends whatever frames it is told to."""

    def __init__(self, router, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        url = f"ws://127.0.0.1:{router.port}/v1/ws"
        self.socket = connect(url, additional_headers=headers, proxy=None, max_size=None, open_timeout=PATIENCE)
        self.socket.__enter__()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.close()

    def receive(self):
        return json.loads(self.socket.recv(PATIENCE))

    def exchange(self, data):
        self.socket.send(data if isinstance(data, bytes) else json.dumps(data))
        return self.receive()

    def greet(self, *who, **fields):
        answer = self.exchange(hello(*who, **fields))
        assert answer["op"] == "welcome", answer
        return self

    def ask(self, op, **fields):
        return self.exchange({"op": op, "ref": 1, **fields})


def assert_serves_others(router):
    router.pull("bystander", "bystander", since="now")
    router.publish("bystander", "hello")
    events = router.pull("bystander", "bystander", wait=20)
    assert [event["payload"] for event in events] == ["hello"]
    assert router.ack("bystander", events) == {"unknown": [], "stale": []}
