"""Finding events by any text."""

import json
import re
from urllib.parse import urlencode

import orjson
from hypothesis import given
from hypothesis import strategies as st

from tardis.operations.text import TextSearch
from tardis.store import lines

ESCAPES = {
    "plain": lambda text: json.dumps({"a": text}, ensure_ascii=False),
    "ascii": lambda text: json.dumps({"a": text}),
    "php": lambda text: json.dumps({"a": text}).replace("/", "\\/"),
    "upper hex": lambda text: re.sub(
        r"(?<!\\)\\u....", lambda hit: "\\u" + hit[0][2:].upper(), json.dumps({"a": text})
    ),
    "everything": lambda text: '{"a": "' + re.sub("....", r"\\u\g<0>", text.encode("utf-16-be").hex()) + '"}',
    "nested": lambda text: json.dumps({"body": json.dumps({"a": text})}),
    "no json": lambda text: text,
}
LETTERS = st.text(st.sampled_from('aB47 .@/\\"<&é\u00c9\u0416\u4e2d\U0001f600'), max_size=6)


@given(LETTERS, LETTERS.filter(bool), LETTERS, st.sampled_from(list(ESCAPES)))
def test_a_text_is_found_however_json_escaped_it(before, text, after, escape):
    event = {"op": "event", "id": "x", "seq": 1, "type": "x", "key": None, "headers": {}}
    line, search = lines.encode(event | {"payload": ESCAPES[escape](before + text + after)}), TextSearch(text)
    assert list(search.candidates(line))
    assert search.match(orjson.loads(line))["text"].lower() == text.lower()


@given(
    st.lists(
        st.tuples(st.sampled_from("aéÿ\u0436\u0440\u03c3 \u1e014"), st.booleans(), st.booleans()),
        min_size=1,
        max_size=8,
    )
)
def test_a_text_is_found_whatever_the_case_of_each_letter(letters):
    stored, asked = ("".join(each[0].upper() if each[side] else each[0] for each in letters) for side in (1, 2))
    assert list(TextSearch(asked).candidates(lines.encode({"payload": f"[{stored}]"})))


def test_a_header_is_found_as_a_match_shows_it():
    assert list(TextSearch("Tenant: acme").candidates(lines.encode({"headers": {"tenant": "acme"}})))


def find(router, text, **more):
    found = router.call(f"/v1/events?{urlencode({'text': text, **more})}")["events"]
    return [(event["id"], event["match"]["field"]) for event in found]


def test_results_say_where_they_matched_and_the_routers_own_fields_do_not_count(start_router):
    router = start_router()
    router.publish("t", "x" * 100 + " Order 4711 of M\u00fcller " + "y" * 100, id="a")
    router.publish("t", "", id="b", key="k-4711")
    router.publish("t", "", id="c", headers={"order": "4711"})
    router.publish("t", "", id="d:4711")
    router.publish("t", "47 11", id="e", publisher="4711")
    assert find(router, "4711") == [("d:4711", "id"), ("c", "header"), ("b", "key"), ("a", "payload")]
    assert (find(router, "3"), find(router, "M\u00dcLLER"), find(router, "published")) == (
        [("c", "seq")],
        [("a", "payload")],
        [],
    )
    assert find(router, "4711", key="k-4711") == [("b", "key")]
    match = router.call("/v1/events?text=order+4711&preview=0")["events"][0]["match"]
    assert match == {
        "field": "payload",
        "before": f"\u2026{'x' * 39} ",
        "text": "Order 4711",
        "after": f" of M\u00fcller {'y' * 29}\u2026",
    }

    done = router.cli("find", " 4711 ", "--limit", "3")
    assert [line.split()[1] for line in done.stdout.splitlines()] == ["Id", "d:4711", "c", "b"]
    assert "header: order: 4711" in done.stdout and "raise --limit" in done.stderr
    assert "No pending or retained event" in router.cli("find", "4712").stderr
