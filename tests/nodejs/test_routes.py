"""What the library needs of the HTTP API: `release`, and a pull's `also`, `keep_options` and `holding`."""

from hashlib import sha256

import pytest


def test_a_released_event_comes_again_at_once_in_its_place_with_no_attempt_counted(shared_router, name):
    for payload in "ab":
        shared_router.publish(name, payload, key="k")
    [first] = shared_router.pull(name, name, max_attempts=1, wait=25)
    path, body = f"/v1/clients/{name}/release", {"leases": [first["lease"]]}
    assert shared_router.call(path, body) == {"unknown": [], "stale": []}
    [again] = shared_router.pull(name, name)
    assert (again["payload"], again["attempt"]) == ("a", 1)
    assert shared_router.call(path, body) == {"unknown": body["leases"], "stale": []}
    assert shared_router.counts(name).items() >= {"in_flight": 1, "failed": 0, "nodes": 1}.items()
    assert shared_router.request(f"/v1/clients/{name}-other/release", body)[0] == 404


def test_holding_releases_only_that_nodes_other_leases(shared_router, name):
    for payload in "abc":
        shared_router.publish(name, payload)
    kept, _ = shared_router.pull(name, name, node="one", max=2, wait=25)
    assert len(shared_router.pull(name, name, node="two")) == 1
    again = shared_router.pull(name, name, node="one", max=3, holding=[kept["lease"]])
    assert [(event["payload"], event["attempt"]) for event in again] == [("b", 1)]


def test_keep_options_gives_options_only_to_new_subscriptions(shared_router, name):
    shared_router.pull(name, "a", max_attempts=1, also=[{"types": ["b"], "max_attempts": 2}])
    also = [{"types": ["b", "c"], "max_attempts": 9}]
    shared_router.pull(name, "a", max_attempts=None, also=also, client={"rate": "1/s"}, keep_options=True)
    details = shared_router.call(f"/v1/clients/{name}")
    assert details["max_attempts"] == {"a": 1, "b": 2, "c": 9}
    assert details["limits"]["client"]["options"] == {}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"also": [{"types": ["b"]}, {"types": ["b"]}]}, "'b' is named twice"),
        ({"also": [{"types": ["b"] * 10_000}]}, "more than 10,000 patterns"),
        ({"also": [{"types": ["b"], "batch": 2}], "cloudevents": "binary"}, "carries one event"),
        ({"holding": []}, "holding needs node"),
    ],
)
def test_a_pull_that_contradicts_itself_or_is_too_large_is_refused(shared_router, name, fields, message):
    status, answer = shared_router.request(f"/v1/clients/{name}/pull", {"types": ["a"], **fields})
    assert status == 400 and message in answer["error"]["message"]


def test_a_token_needs_the_right_to_the_types_in_also(start_router):
    token = "the-token-of-the-mail-service"
    rights = 'clients = ["mail"]\nsubscribe = ["mail.*"]'
    digest = sha256(token.encode()).hexdigest()
    router = start_router(toml=f'[[auth.tokens]]\nname = "mail"\nhash = "sha256:{digest}"\n{rights}', token=token)
    assert router.pull("mail", "mail.a", also=[{"types": ["mail.b"]}]) == []
    assert router.request("/v1/clients/mail/pull", {"types": ["mail.a"], "also": [{"types": ["pay"]}]})[0] == 403
    assert router.request("/v1/clients/other/release", {"leases": []})[0] == 403
