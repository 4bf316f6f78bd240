"""What each kind of token may do on the operators' routes."""

import urllib.error
import urllib.request

import pytest

from tardis.web.access import token_hash
from tests.operations.service import Service, ids

RIGHTS = {
    "admin": "admin = true",
    "viewer": "view = true",
    "billing": 'clients = ["billing"]\nsubscribe = ["order.*"]',
    "mail": 'clients = ["mail"]\nsubscribe = ["order.*", "mail.*"]',
    "shop": 'clients = ["shop"]\npublish = ["order.*"]',
}
SETTINGS = {
    "token": "admin",
    "toml": "".join(f'[[auth.tokens]]\nname = "{n}"\nhash = "{token_hash(n)}"\n{r}\n' for n, r in RIGHTS.items()),
}
BILLING = "/v1/clients/billing"
DRY = b'{"dry_run": true}'


@pytest.fixture(scope="module")
def router(shared_router):
    """`billing` has two dead letters, one of a type that its token does not cover. `mail` has the order alone."""
    billing = Service(shared_router, "billing", "*")
    Service(shared_router, "mail", "order.*")
    shared_router.publish("order.placed", id="order", publisher="shop")
    shared_router.publish("salary.paid", id="salary", publisher="payroll")
    billing.fail(billing.take(2), reject=True)
    return shared_router


def status_of(router, path, body, token):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        response = opener.open(urllib.request.Request(router.url + path, body, headers))
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status


@pytest.mark.parametrize(
    ("path", "body", "allowed"),
    [
        *((f"/v1/status{part}", None, {"viewer"}) for part in ("", "/stream", "/history", "/traffic")),
        *((path, None, {"viewer"}) for path in ("/metrics", "/v1/events", "/v1/tail", BILLING)),
        ("/v1/tail?types=order.placed", None, {"viewer", "billing", "mail"}),
        ("/v1/tail?types=order.placed&types=mail.*", None, {"viewer", "mail"}),
        *((f"{BILLING}/{kind}", None, {"viewer", "billing"}) for kind in ("pending", "dead")),
        *((f"{BILLING}/{action}", DRY, {"billing"}) for action in ("pending/retry", "dead/resend")),
        *((f"{BILLING}/{action}", DRY, set()) for action in ("pending/dead", "pending/discard", "dead/discard")),
        *((f"{BILLING}/{action}", DRY, set()) for action in ("replay", "remove")),
        *((f"{BILLING}/{action}", b"{}", set()) for action in ("pause", "resume")),
    ],
)
def test_a_route_is_open_only_to_the_tokens_that_should_have_it(router, path, body, allowed):
    expected = {token: 200 if token in allowed | {"admin"} else 403 for token in RIGHTS} | {"": 401}
    assert {token: status_of(router, path, body, token) for token in expected} == expected


def test_an_id_traces_only_its_own_part_of_its_own_events(router):
    def seen(event_id, token):
        status, answer = router.request(f"/v1/events/{event_id}", token=token)
        return [entry["client"] for entry in answer["deliveries"]] if status == 200 else status

    assert {token: seen("order", token) for token in RIGHTS} == {
        "admin": ["billing", "mail"],
        "viewer": ["billing", "mail"],
        "billing": ["billing"],
        "mail": ["mail"],
        "shop": [],
    }
    assert [seen("salary", token) for token in ("billing", "mail", "shop")] == [404] * 3
    assert seen("unknown", "mail") == 404


def test_an_id_lists_and_resends_only_the_types_that_its_token_covers(router):
    assert ids(router.call(f"{BILLING}/dead", token="billing")["events"]) == ["order"]
    assert router.call(f"{BILLING}/dead?id=salary", token="billing")["events"] == []
    assert router.call(f"{BILLING}/dead/resend", {"dry_run": True}, token="billing")["count"] == 1


def test_only_the_token_that_counted_can_confirm(router):
    plan = router.call(f"{BILLING}/dead/discard", {"ids": [], "dry_run": True})["plan"]
    answers = {token: status_of(router, f"/v1/plans/{plan}", b"{}", token) for token in RIGHTS}
    assert answers == dict.fromkeys(RIGHTS, 409) | {"admin": 200}


def test_a_refusal_does_not_tell_whether_another_id_exists(router):
    assert router.request("/v1/clients/nobody/dead", token="mail")[0] == 403
