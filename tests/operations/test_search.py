"""Finding events in history."""

import pytest

from tests.operations.service import every_page, ids, trace


def test_pages_give_each_event_once_and_newest_first(service, shared_router):
    published = service.publish_many(25)
    published += [service.publish(payload="x" * 600_000) for _ in range(3)]
    published += service.publish_many(3)
    found = every_page(shared_router, "/v1/events", type=service.pattern, limit=4, preview=5)
    assert ids(found) == published[::-1]
    assert (found[3]["payload"], found[3]["payload_length"]) == ("xxxxx", 600_000)


def test_filters_match_fields_and_never_payloads(service, shared_router, name):
    first = service.publish("a", key=name, publisher=name)
    second = service.publish("ab", f',"key":"{name}","publisher":"{name}","id":"{first}",')
    third = service.publish("b", key=name)
    time = trace(shared_router, second)["published_at"]
    for query, expected in [
        ({"id": first}, [first]),
        ({"id": [first, third]}, [third, first]),
        ({"type": f"{name}.a"}, [first]),
        ({"type": f"*{name}.*b"}, [third, second]),
        ({"key": name}, [third, first]),
        ({"publisher": name}, [first]),
        ({"key": name, "type": "*.b"}, [third]),
        ({"type": service.pattern, "since": time}, [third, second]),
        ({"type": service.pattern, "until": time}, [first]),
    ]:
        assert ids(every_page(shared_router, "/v1/events", **query)) == expected, query


def test_a_replayed_event_is_found_once(service, shared_router):
    event_id = service.publish()
    service.ack(service.take(1))
    assert service.post("replay")["count"] == 1
    assert ids(every_page(shared_router, "/v1/events", type=service.pattern, limit=1)) == [event_id]


@pytest.mark.parametrize("query", ["limit=0", "limit=1001", "since=yesterday", "cursor=-1", "key=", "tpye=a"])
def test_a_bad_query_is_refused_by_name(shared_router, query):
    status, answer = shared_router.request(f"/v1/events?{query}")
    assert status == 400
    assert answer["error"]["message"].startswith(query.partition("=")[0])
