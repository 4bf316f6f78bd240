import base64
import json
import time
from email.utils import formatdate

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from tardis.cli.commands.forward.poster import _retry_after
from tests.harness import TARDIS, wait_for
from tests.receiver import Receiver

OLD, NEW = (f"whsec_{base64.b64encode(letter * 32).decode()}" for letter in (b"o", b"n"))


@pytest.fixture
def router(shared):
    return shared


@pytest.fixture
def forward(router, spawn, name):
    def start(url, *options, secret=NEW):
        command = [*TARDIS, "forward", "--id", name, "--to", url, f"{name}*", *options]
        return spawn(command, {"TARDIS_URL": router.url, "TARDIS_WEBHOOK_SECRET": secret, "TARDIS_TOKEN": "private"})

    return start


def data(request):
    return json.loads(request.body)["data"]


def errors(router, receipt):
    (delivery,) = router.call(f"/v1/events/{receipt['id']}")["deliveries"]
    return [attempt["error"].splitlines()[-1] for attempt in delivery["attempts"] if attempt["error"]]


def test_the_reference_library_accepts_it_and_it_holds_only_the_event(forward, router, name):
    headers = {"region": "eu", "traceparent": f"00-{'1' * 32}-{'2' * 16}-01"}
    router.publish(name, '{"total": 1.10, "big": 12345678901234567890123}', id=f"{name}.é:1", key="k", headers=headers)
    router.publish(name, "17", key="k", group="g")
    with Receiver(lambda _: (204, {"Set-Cookie": "a=b"})) as receiver:
        worker = forward(f"{receiver.url}/hooks?x=%7E%2F", secret=f"{NEW} {OLD}")
        wait_for(lambda: router.counts(name).get("acked") == 2)
    first, second = receiver.requests
    for secret in (OLD, NEW):
        assert Webhook(secret).verify(first.body, first.headers)["id"] == f"{name}.é:1"
    with pytest.raises(WebhookVerificationError):
        Webhook(f"whsec_{'A' * 32}").verify(first.body, first.headers)
    assert first.body.endswith(
        b'"key":"k","headers":{"region":"eu"},"data":{"total": 1.10, "big": 12345678901234567890123}}'
    )
    assert (first.path, first.headers["webhook-id"]) == ("/hooks?x=%7E%2F", f"{name}%2E%C3%A9:1")
    assert (list(json.loads(second.body)), data(second)) == (["id", "type", "timestamp", "key", "data"], "17")
    assert not {"authorization", "cookie"} & second.headers.keys()
    assert worker.stop() == 0


def test_any_other_answer_is_retried_under_the_same_id_and_no_redirect_is_followed(forward, router, name):
    answers = [200, (429, {"Retry-After": "2"}), (307, {"Location": "/elsewhere"}), 410, 500]
    with Receiver(lambda _: answers.pop()) as receiver:
        receipt = router.publish(name)
        worker = forward(f"{receiver.url}/secret-path", "--backoff", "10ms", "20ms")
        wait_for(lambda: router.counts(name).get("acked"))
    requests = receiver.requests
    assert {(each.path, each.headers["webhook-id"], each.body) for each in requests} == {
        ("/secret-path", receipt["id"], requests[0].body)
    }
    assert requests[4].time - requests[3].time >= 2
    assert requests[4].headers["webhook-timestamp"] > requests[3].headers["webhook-timestamp"]
    shown = "".join(errors(router, receipt))
    assert "127.0.0.1 answered 500: no\\x1b[31m thanks" in shown and "redirects are not followed" in shown
    assert "secret-path" not in shown + worker.stderr and "Traceback" not in worker.stderr


def test_a_slow_answer_counts_and_one_that_hangs_holds_up_nothing(forward, router, name):
    def answer(request):
        receiver.closing.wait({"hangs": 60, "slow": 0.5}.get(data(request), 0))
        return 200

    with Receiver(answer) as receiver:
        hangs, slow, _ = (router.publish(name, payload) for payload in ("hangs", "slow", "quick"))
        forward(receiver.url, "--timeout", "3s", "--max-attempts", "1")
        wait_for(lambda: router.counts(name).get("dead"))
    assert (errors(router, hangs), errors(router, slow)) == (
        ["tardis_client.errors.Retry: no answer from 127.0.0.1 within 3s (--timeout)"],
        [],
    )
    assert router.counts(name)["acked"] == 2


def test_a_receiver_that_is_away_is_named_as_the_cause(forward, router, name):
    with Receiver() as receiver:
        receipt = router.publish(name)
    forward(receiver.url)
    wait_for(lambda: router.counts(name).get("failed"))
    assert "no answer from 127.0.0.1: connection refused" in errors(router, receipt)[0]


def test_a_batch_is_an_array_and_is_halved_around_an_event_that_is_refused(forward, router, name):
    router.call("/v1/events", [{"type": name, "payload": payload} for payload in ("a", "bad", "c", "d")])
    with Receiver(lambda request: 400 if b'"data":"bad"' in request.body else 200) as receiver:
        forward(receiver.url, "--batch", "4", "--batch-wait", "1h", "--max-attempts", "1", "--rate", "100/s")
        wait_for(lambda: router.counts(name).get("dead") and not router.counts(name)["pending"])
    first = receiver.requests[0]
    assert [each["data"] for each in Webhook(NEW).verify(first.body, first.headers)] == ["a", "bad", "c", "d"]
    assert (router.counts(name)["acked"], router.counts(name)["dead"]) == (3, 1)


def test_retry_after_is_read_in_both_forms_and_kept_in_bounds():
    texts = ["120", " 7 ", "0", "9" * 400, "Sun Nov  6 08:49:37 1994", "", "soon", "-5", "1.5", "\u0663"]
    assert list(map(_retry_after, texts)) == [120, 7, 1, 86400, 1, None, None, None, None, None]
    assert _retry_after(formatdate(time.time() + 600, usegmt=True)) == pytest.approx(600, abs=30)


@pytest.mark.parametrize(
    ("secret", "options", "words"),
    [
        ("", [], "set TARDIS_WEBHOOK_SECRET"),
        ("hunter2!", [], "is not whsec_ and then base64"),
        ("whsec_aHVudGVyMg==", [], "must encode 24 to 64 bytes"),
        (NEW, ["--to", "example.com/hooks"], "it must be a URL"),
        (NEW, ["--backoff", "1h", "1m"], "is longer than its longest"),
    ],
)
def test_a_bad_secret_or_option_gives_one_line(router, one_line, secret, options, words):
    done = router.cli("forward", "--id", "a", "--to", router.url, "t", *options, env={"TARDIS_WEBHOOK_SECRET": secret})
    assert words in one_line(done) and "hunter2" not in done.stderr
