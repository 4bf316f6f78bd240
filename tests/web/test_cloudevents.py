import base64
import gzip
import http.client
import json
import re
import zlib
from contextlib import closing
from datetime import UTC, datetime
from typing import NamedTuple
from urllib.parse import unquote

import pytest
from cloudevents.core.bindings import http as sdk
from cloudevents.core.v1.event import CloudEvent
from cloudevents.v1 import conversion as old_sdk
from cloudevents.v1 import http as old_http
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import PATIENCE, collect, until
from tests.web.peers import exchange, head, refusal, token_block

STRUCTURED = {"Content-Type": "application/cloudevents+json"}
BATCH = {"Content-Type": "application/cloudevents-batch+json"}
GZIP = {"Content-Encoding": "gzip"}
MODES = ("binary", "structured", "batch")
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


def post(router, path, headers, body):
    """With no header but those given: urllib would add a content type."""
    with closing(http.client.HTTPConnection("127.0.0.1", router.port, timeout=PATIENCE)) as connection:
        connection.request("POST", path, body if isinstance(body, bytes) else json.dumps(body).encode(), headers)
        response = connection.getresponse()
        return Answer(response.status, dict(response.getheaders()), response.read())


def publish(router, headers, body):
    answer = post(router, "/v1/events", headers, body)
    assert answer.status == 200, answer.body
    return answer.json()


def refused(router, headers, body):
    answer = post(router, "/v1/events", headers, body)
    return *refusal((answer.status, answer.json())), answer.json()["error"]["message"]


def pull(router, name, mode, **fields):
    body = {"types": [name + "*"], "cloudevents": mode, "wait": 20, **fields}
    return post(router, f"/v1/clients/{name}{mode}/pull", {}, body)


def envelope(name, **members):
    return {"specversion": "1.0", "id": "1", "source": f"/{name}", "type": name, **members}


def in_headers(name, **more):
    return {f"ce-{attribute}": value for attribute, value in envelope(name, **more).items()}


def own(members):
    return {name: value for name, value in members.items() if not name.removeprefix("ce-").startswith("tardis")}


def as_sdk_event(answer):
    body = json.dumps(answer.json()[0]).encode() if "batch" in answer.headers.get("content-type", "") else answer.body
    return sdk.from_http_event(sdk.HTTPMessage(answer.headers, body))


@pytest.mark.parametrize("sent_as", MODES)
@pytest.mark.parametrize(
    ("content_type", "data"),
    [
        ("application/json", {"n": 2**70, "text": "é\u2028"}),
        ("application/xml", '<a b="€"/>\r\n'),
        ("image/png", b"\x89PNG\x00\xff"),
        ("text/plain", None),
    ],
)
def test_the_sdks_event_comes_back_the_same_in_every_mode(shared_router, name, sent_as, content_type, data):
    attributes = envelope(
        name,
        source="https://example.com/a%20b?c#d",
        id=name,
        subject=' "Euro" € 😀 100% ',
        time=datetime(2026, 1, 31, 9, tzinfo=UTC),
        dataschema="urn:order:1",
        datacontenttype=content_type,
        partitionkey="customer 4",
        traceparent=TRACE,
        tenant="a,b",
    )
    message = (sdk.to_binary_event if sent_as == "binary" else sdk.to_structured_event)(CloudEvent(attributes, data))
    publish(
        shared_router, *((BATCH, b"[%b]" % message.body) if sent_as == "batch" else (message.headers, message.body))
    )
    for mode in MODES:
        event = as_sdk_event(pull(shared_router, name, mode))
        assert (own(event.get_attributes()), event.get_data()) == (attributes, data)
        assert shared_router.ack(name + mode, [{"lease": event.get_extension("tardislease")}])["unknown"] == []
        assert shared_router.counts(name + mode)["acked"] == 1


@pytest.mark.parametrize("convert", [old_sdk.to_binary, old_sdk.to_structured])
def test_the_sdks_older_interface_works_too(shared_router, name, convert):
    sent = old_http.CloudEvent({"type": name, "source": "shop"}, {"n": 1})
    publish(shared_router, *convert(sent))
    for mode in ("binary", "structured"):
        answer = pull(shared_router, name, mode)
        event = old_http.from_http(answer.headers, answer.body)
        assert event.data == {"n": 1} and sent.get_attributes().items() <= event.get_attributes().items()


@pytest.mark.parametrize(
    ("content_type", "body", "payload", "member"),
    [
        ("application/json", b'{ "n": 1.10 }\n', '{ "n": 1.10 }\n', {"data": {"n": 1.1}}),
        ("Application/Vnd.X+JSON; v=1", b'"hi"', '"hi"', {"data": "hi"}),
        ("application/json", b"\xef\xbb\xbf[1]", "[1]", {"data": [1]}),
        ("application/json", b"NaN", "NaN", {"data_base64": "TmFO"}),
        ("application/json", b'1,"id":"2"', '1,"id":"2"', {"data_base64": "MSwiaWQiOiIyIg=="}),
        ("text/plain", b"12", "12", {"data": "12"}),
        ('text/plain; charset="ISO-8859-1"', b"caf\xe9", "café", {"data": "café"}),
        ("text/plain; charset=utf-16be", b"\xfe\xff\x00h", "h", {"data": "h"}),
        ("text/plain; charset=punycode", b"a-", "YS0=", {"data_base64": "YS0="}),
        ("text/plain; charset=iso-8859-99", b"a", "YQ==", {"data_base64": "YQ=="}),
        ("text/plain", b"caf\xe9", "Y2Fm6Q==", {"data_base64": "Y2Fm6Q=="}),
        ("application/protobuf", b"\x08\x01", "CAE=", {"data_base64": "CAE="}),
        (None, b"[1]", "[1]", {"data_base64": "WzFd"}),
        (None, b"\xef\xbb\xbf1", "1", {"data_base64": "77u/MQ=="}),
        (None, b"hi", "hi", {"data_base64": "aGk="}),
        ("application/json", b"", "", {}),
    ],
)
def test_a_body_keeps_its_bytes_and_is_text_to_a_handler_if_it_is_text(
    shared_router, name, content_type, body, payload, member
):
    publish(shared_router, in_headers(name) | ({"Content-Type": content_type} if content_type else {}), body)
    assert shared_router.pull(name, name, wait=20)[0]["payload"] == payload
    binary = pull(shared_router, name, "binary")
    assert (binary.headers.get("content-type"), binary.body) == (content_type, body)
    declared = {"datacontenttype": content_type} if content_type else {}
    assert own(pull(shared_router, name, "structured").json()) == envelope(name, **declared, **member)


@pytest.mark.parametrize(
    ("members", "content_type", "body"),
    [
        ({"data": '{"n":1}'}, "application/json", rb'"{\"n\":1}"'),
        ({"data": None}, "application/json", b"null"),
        ({}, None, b""),
        ({"data_base64": "aGk="}, None, b"hi"),
        ({"data_base64": ""}, None, b""),
        ({"datacontenttype": "text/csv", "data": ""}, "text/csv", b""),
        ({"datacontenttype": "text/x;charset=windows-1252", "data": "€"}, "text/x;charset=windows-1252", b"\x80"),
        ({"datacontenttype": "text/x;charset=us-ascii", "data": "€"}, "text/x; charset=utf-8", "€".encode()),
        ({"low": -(2**31), "flag": False, "text": "5", "empty": "", "time": "2016-12-31t23:59:60z"}, None, b""),
    ],
)
def test_a_json_envelope_comes_back_as_it_was(shared_router, name, members, content_type, body):
    publish(shared_router, {"Content-Type": "Application/CloudEvents+JSON; charset=UTF-8"}, envelope(name, **members))
    came = own(pull(shared_router, name, "structured").json())
    assert json.dumps(came, sort_keys=True) == json.dumps(envelope(name, **members), sort_keys=True)
    binary = pull(shared_router, name, "binary")
    assert (binary.headers.get("content-type"), binary.body) == (content_type, body)
    if "flag" in members:
        assert (binary.headers["ce-low"], binary.headers["ce-flag"]) == ("-2147483648", "false")


def test_numbers_stay_as_written_and_null_attributes_are_unset(shared_router, name):
    numbers = b"[1.10,1e999,-0,123456789012345678901234567890]"
    body = json.dumps(envelope(name, subject=None, other=None, data="@")).encode().replace(b'"@"', numbers)
    publish(shared_router, STRUCTURED, b"\xef\xbb\xbf" + body)
    assert all(numbers in pull(shared_router, name, mode).body for mode in MODES)
    assert shared_router.pull(name, name)[0]["headers"].keys() == {"ce-id", "ce-source", "tardis-data"}


def test_data_that_is_a_cloudevent_is_not_sent_as_a_binary_body(shared_router, name):
    outer = envelope(name, datacontenttype=STRUCTURED["Content-Type"], data=envelope("inner"))
    publish(shared_router, STRUCTURED, outer)
    assert own(pull(shared_router, name, "binary").json()) == outer


@pytest.mark.parametrize(
    ("header", "value"),
    [
        ("%e2%82%ac%41", "€A"),
        ("%2541", "%41"),
        (r'"a \"b\" %41"', 'a "b" A'),
        ("a+b 5%", "a+b 5%"),
        ("é".encode(), "é"),
        ("café".encode("latin-1"), "café"),
        ("é %E2%82%AC".encode("latin-1"), "é €"),
    ],
)
def test_a_header_is_unquoted_and_then_percent_decoded_once(shared_router, name, header, value):
    publish(shared_router, in_headers(name) | {"CE-Subject": header}, b"")
    assert pull(shared_router, name, "structured").json()["subject"] == value


async def test_a_python_handler_gets_the_data_the_key_and_the_trace(shared_router, clients, name):
    events = await collect(clients(shared_router, name), name)
    headers = in_headers(name, partitionkey="k", tenant="t") | {"Content-Type": "application/json"}
    publish(shared_router, headers | {"traceparent": TRACE}, {"n": 1})
    publish(shared_router, headers | {"ce-id": "2", "ce-traceparent": TRACE, "traceparent": "x", "tracestate": "x"}, {})
    await until(lambda: len(events) == 2)
    assert (events[0].json(), events[0].key, events[0].id) == ({"n": 1}, "k", f"/{name} 1")
    common = {"ce-source": f"/{name}", "ce-tenant": "t", "content-type": "application/json", "traceparent": TRACE}
    assert [event.headers for event in events] == [common | {"ce-id": "1"}, common | {"ce-id": "2"}]


@pytest.mark.parametrize("stem", ["", "x" * 300], ids=["short", "long"])
def test_source_and_id_together_tell_a_resend(shared_router, name, stem):
    pairs = [
        (f"/{name}{stem}{source}", own_id) for source, own_id in (("a", "b1"), ("ab", "1"), ("a", "1"), ("a", "b1"))
    ]
    receipts = [publish(shared_router, STRUCTURED, envelope(name, source=s, id=i, data=1)) for s, i in pairs]
    assert [receipt["duplicate"] for receipt in receipts] == [False, False, False, True]
    again = in_headers(name, source=pairs[0][0], id="b1")
    assert publish(shared_router, again, b"1") == receipts[3]
    assert refused(shared_router, again, b"2")[:2] == (409, "id_conflict")
    events = pull(shared_router, name, "batch", max=10).json()
    assert [(event["source"], event["id"]) for event in events] == pairs[:3]
    assert [event["tardisid"] for event in events] == [receipt["id"] for receipt in receipts[:3]]


@pytest.mark.parametrize(
    ("member", "values"),
    [
        ("specversion", [None, "0.3", 1]),
        ("id", [None, "", 1, "a\n", "\ud800"]),
        ("type", [None, "", "\uffff"]),
        ("source", [None, "", "a b", "é", "%zz", "1:a", "a#b#c", "//h:port", "a[0]"]),
        ("subject", ["", True, "\x85", "\U0001fffe"]),
        ("time", ["2026-01-31T09:00:00", "2026-02-30T09:00:00Z", "2026-01-31 09:00:00Z", "2026-01-31T24:00:00Z"]),
        ("dataschema", ["", "/relative"]),
        ("datacontenttype", ["", "json", "a/b; c", "a/b\r\nx: y", "a/é"]),
        ("partitionkey", ["", 4]),
        ("extension", [1.5, 1.0, 2**31, [], {}, "\x00"]),
        ("Upper", ["a"]),
        ("with_mark", ["a"]),
        ("data_base64", ["a", "aGk=\n", "é", 1, []]),
    ],
)
def test_a_bad_attribute_is_refused_by_name(shared_router, name, member, values):
    for value in values:
        status, code, message = refused(shared_router, STRUCTURED, envelope(name) | {member: value})
        assert (status, code) == (400, "invalid") and message.startswith(member + ": "), (value, message)


@pytest.mark.parametrize(
    "source", ["1-555-123", "urn:uuid:6e8b", "mailto:a@example.com", "//u:p@[::1]:80/a:b?c=d/?#e", "./a:b", "#a"]
)
def test_any_uri_reference_is_a_source(shared_router, name, source):
    assert publish(shared_router, STRUCTURED, envelope(name, source=source))["id"] == f"{source} 1"


@pytest.mark.parametrize(
    ("headers", "body", "status", "words"),
    [
        (STRUCTURED, envelope("t", data=1, data_base64="AA=="), 400, "not both"),
        (STRUCTURED, envelope("t", datacontenttype="text/xml", data={}), 400, "must be a string"),
        (STRUCTURED, envelope("t", datacontenttype="text/xml", data="\ud800"), 400, "surrogate"),
        (STRUCTURED, envelope("t") | {"\ud800": "a"}, 400, "name is lower-case"),
        (STRUCTURED, [envelope("t")], 400, "cloudevents-batch+json"),
        (STRUCTURED, b"{", 400, "not JSON"),
        (STRUCTURED, envelope("t", subject="a" * 20_000), 413, "'subject'"),
        (STRUCTURED, envelope("t", **{f"x{n}": "" for n in range(63)}), 413, "the limit is 64"),
        (BATCH, envelope("t"), 400, "array"),
        (BATCH, [{}] * 10_001, 413, "10,000"),
        ({"Content-Type": "application/json"}, envelope("t"), 400, "Content-Type: application/cloudevents+json"),
        ({"Content-Type": "application/cloudevents+avro"}, b"", 400, "not supported"),
        ({"ce-id": "1", "ce-type": "t", "ce-specversion": "1.0"}, b"", 400, "ce-source"),
        (in_headers("t", subject="%C0%A0"), b"", 400, "UTF-8"),
        (in_headers("t", subject="caf%E9"), b"", 400, "use structured mode"),
        (in_headers("t") | {"ce-subject": "€".encode("cp1252")}, b"", 400, "U+0080"),
        (in_headers("t") | {"Content-Encoding": "br"}, b"\x0b\x00\x80a\x03", 400, "'br' is not supported"),
        (in_headers("t") | {"Content-Encoding": "gzip, gzip"}, gzip.compress(gzip.compress(b"a")), 400, "gzip, gzip"),
        (in_headers("t") | GZIP, b"plain text", 400, "not compressed"),
        (in_headers("t") | GZIP, gzip.compress(b"a")[:-1], 400, "cut short"),
        (in_headers("t") | GZIP, gzip.compress(b"a") * 2, 400, "past its end"),
        (in_headers("t") | GZIP, gzip.compress(bytes(9 * 1024**2)), 413, "once decompressed"),
        (in_headers("t", subject="a%0D%0Ab"), b"", 400, "U+000D"),
        (in_headers("t", datacontenttype="a/b"), b"", 400, "Content-Type"),
        (in_headers("t", data="a"), b"", 400, 'not "data"'),
        (in_headers("t") | {"CE-ID": "2"}, b"", 400, "twice"),
        (in_headers("t"), b"\xff" * 800_000, 413, "limits.payload"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_told_its_fault(shared_router, headers, body, status, words):
    got, _, message = refused(shared_router, headers, body)
    assert got == status and words in message, message


def test_a_chunked_body_and_spaces_after_a_header_change_nothing(shared_router, name):
    headers = in_headers(name, id="1 \t") | {"Transfer-Encoding": "chunked", "Content-Type": "text/plain "}
    _, receipt = exchange(shared_router, head("POST", "/v1/events", headers) + b"2\r\nhi\r\n0\r\n\r\n")
    assert publish(shared_router, in_headers(name), b"hi") == receipt | {"duplicate": True}


@pytest.mark.parametrize(
    ("coding", "compress"), [("gzip", gzip.compress), ("Deflate", zlib.compress), ("identity", bytes)]
)
def test_a_compressed_body_means_what_the_plain_one_does(shared_router, name, coding, compress):
    event = envelope(name, datacontenttype="application/json", data=["é"])
    for headers, body in [
        (in_headers(name) | {"Content-Type": "application/json"}, '["é"]'),
        (STRUCTURED, json.dumps(event | {"id": "2"})),
        (BATCH, json.dumps([event | {"id": "3"}])),
        ({}, json.dumps({"type": name, "payload": ["é"]})),
    ]:
        publish(shared_router, headers | {"Content-Encoding": coding}, compress(body.encode()))
    assert [event["data"] for event in pull(shared_router, name, "batch", max=10).json()] == [["é"]] * 4
    assert pull(shared_router, name, "binary").body == '["é"]'.encode()


def test_compression_as_a_transfer_coding_is_undone_too(shared_router, name):
    body, headers = gzip.compress(b"hi"), in_headers(name) | {"Transfer-Encoding": "gzip, chunked"}
    exchange(shared_router, head("POST", "/v1/events", headers) + b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body))
    assert pull(shared_router, name, "binary").body == b"hi"


@pytest.mark.parametrize(
    ("fields", "state"),
    [({"tracestate": "a=1,\tb=2", "TraceState": "c=3"}, "a=1, b=2,c=3"), ({"tracestate": "a=\x85b"}, None)],
)
def test_the_requests_trace_is_kept_whole_and_never_refuses_the_event(shared_router, name, fields, state):
    publish(shared_router, in_headers(name) | {"traceparent": TRACE} | fields, b"")
    headers = shared_router.pull(name, name, wait=20)[0]["headers"]
    assert (headers["traceparent"], headers.get("tracestate")) == (TRACE, state)


def test_a_plain_event_that_names_its_source_still_gets_a_content_type(shared_router, name):
    shared_router.publish(name, {"n": 1}, headers={"ce-source": "/shop", "ce-id": "1"})
    expected = envelope(name, source="/shop", datacontenttype="application/json", data={"n": 1})
    assert own(pull(shared_router, name, "structured").json()) == expected


def test_a_batch_is_stored_whole_or_not_at_all(shared_router, name):
    good = [envelope(name, id=str(n), data=n) for n in range(3)]
    for bad in (envelope(name, id=""), envelope(name, id="0", data="other"), envelope(name, id="9", type="t" * 300)):
        assert refused(shared_router, BATCH, [*good, bad])[2].startswith("event 3: ")
    assert publish(shared_router, BATCH, []) == []
    assert [receipt["duplicate"] for receipt in publish(shared_router, BATCH, good)] == [False] * 3
    assert [own(event) for event in pull(shared_router, name, "batch", max=10).json()] == good


def test_an_empty_pull_has_an_answer_in_each_mode_and_only_a_batch_takes_several(shared_router, name):
    answers = [pull(shared_router, name, mode, wait=0) for mode in MODES]
    assert [(answer.status, answer.body.strip()) for answer in answers] == [(204, b""), (204, b""), (200, b"[]")]
    assert answers[2].headers["content-type"] == BATCH["Content-Type"]
    assert [pull(shared_router, name, mode, wait=0, max=2).status for mode in MODES] == [400, 400, 200]


def test_a_plain_event_gets_its_attributes_from_the_router(shared_router, name):
    headers = {"tenant": "a", "ce-subject": "s", "id": "mine", "X-Note": "a\r\nb", "ce-tardislease": "forged"}
    receipt = shared_router.publish(name, {"n": 1}, key="k", publisher="the shop", headers=headers)
    event = pull(shared_router, name, "structured").json()
    assert own(event) == envelope(
        name,
        id=receipt["id"],
        source="/clients/the%20shop",
        time=shared_router.pull(name, name)[0]["published_at"],
        datacontenttype="application/json",
        data={"n": 1},
        partitionkey="k",
        tenant="a",
        subject="s",
    )
    assert json.loads(event["tardisheaders"]) == {"id": "mine", "X-Note": "a\r\nb", "ce-tardislease": "forged"}
    assert (event["tardisattempt"], event["tardisleaseseconds"], event["tardispublisher"]) == (1, "30", "the shop")
    assert event["tardisseq"] == str(receipt["seq"])


def test_a_pull_gives_cause_group_timer_and_expiry_and_passing_the_event_on_drops_them(shared_router, name):
    fields = {"cause": "order 1", "group": "Müller", "timer": name, "expires": "2999-01-01T00:00:00.000000Z"}
    shared_router.publish(name, "hi", delay=0.01, **fields)
    event, binary = pull(shared_router, name, "structured").json(), pull(shared_router, name, "binary")
    assert {field: event[f"tardis{field}"] for field in fields} == fields
    assert {field: unquote(binary.headers[f"ce-tardis{field}"]) for field in fields} == fields

    publish(shared_router, STRUCTURED, event)
    again = pull(shared_router, name, "structured").json()
    assert again.keys() == event.keys() - {f"tardis{field}" for field in fields}


def test_a_pulled_event_that_is_passed_on_leaves_its_lease_behind(shared_router, name):
    shared_router.publish(name, "hi", headers={"X-Note": "a"})
    first = pull(shared_router, name, "structured").json()
    publish(shared_router, STRUCTURED, first)
    second = pull(shared_router, name, "structured").json()
    assert own(second) == own(first) and second["tardisheaders"] == first["tardisheaders"]
    assert second["tardislease"] != first["tardislease"]


ATTRIBUTES = ["id", "source", "type", "time", "data", "specversion", "datacontenttype", "tardisheaders", "x", ""]
HEADERS = st.dictionaries(
    st.sampled_from([prefix + name for prefix in ("", "ce-") for name in ATTRIBUTES if prefix + name])
    | st.sampled_from(["content-type", "tardis-data", "tardis-literals", "traceparent", "Set-Cookie", "é"]),
    st.sampled_from(["", "5", "x", "id", "none", "json", "bom", "base64", "a/json", "a/b;charset=big5", "\r\nx: y"])
    | st.text(),
    max_size=8,
)
PAYLOADS = st.sampled_from(["", "aGk=", "[1]", "NaN", '"\\ud800"', "\x001", "[" * 900 + "]" * 900]) | st.text()


def test_any_plain_event_goes_out_as_a_valid_cloudevent_with_nothing_lost(shared_router, name):
    @settings(max_examples=80)
    @given(HEADERS, PAYLOADS, st.sampled_from(["", ' "é%', "\uffff"]))
    def check(headers, payload, odd):
        shared_router.publish(name + odd, payload, headers=headers, key="k" + odd, publisher="p" + odd)
        binary, structured = (pull(shared_router, name, mode) for mode in ("binary", "structured"))
        event = structured.json()
        shared_router.ack(name + "structured", [{"lease": event["tardislease"]}])
        shared_router.ack(name + "binary", [{"lease": binary.headers["ce-tardislease"]}])

        assert as_sdk_event(binary).get_id() == as_sdk_event(structured).get_id()
        publish(shared_router, STRUCTURED, event | {"type": "again", "source": f"/again/{event['tardisseq']}"})
        assert not {"x", "set-cookie"} & {header.lower() for header in binary.headers}
        for header, value in binary.headers.items():
            if header.startswith("ce-") and header != "ce-tardislease":
                assert re.fullmatch("[!#-~]*", value) and unquote(value) == str(event[header[3:]])

        others = json.loads(event["tardisheaders"]) if str(event.get("tardisheaders")).startswith('{"') else {}
        for header, value in headers.items():
            attribute = "datacontenttype" if header == "content-type" else header.removeprefix("ce-")
            kept = (others.get(header), others.get("ce-" + header), str(event.get(attribute)))
            assert value in kept or header.startswith("tardis-")
        if "tardis-data" not in headers and "big5" not in event.get("datacontenttype", ""):
            assert binary.body == payload.encode()
        if "data_base64" in event:
            assert base64.b64decode(event["data_base64"]) == binary.body

    check()


def test_rights_hold_in_every_mode(start_router):
    rights = {"clients": ["shop", "till"], "publish": ["order.*"], "subscribe": ["order.*"]}
    router = start_router(toml=token_block("shop-secret", **rights))
    token = {"Authorization": "Bearer shop-secret"}

    def statuses(path, event_type, headers):
        messages = [(in_headers(event_type), b""), (STRUCTURED, envelope(event_type)), (BATCH, [envelope(event_type)])]
        return {post(router, path, own_headers | headers, body).status for own_headers, body in messages}

    assert statuses("/v1/events?publisher=shop", "order.a", {}) == {401}
    assert statuses("/v1/events?publisher=shop", "refund.a", token) == {403}
    assert statuses("/v1/events?publisher=bank", "order.a", token) == {403}
    assert statuses("/v1/events", "order.a", token) == {403}
    assert statuses("/v1/events?publisher=till", "order.a", token) == {200}
    for mode in MODES:
        assert post(router, "/v1/clients/shop/pull", token, {"types": ["*"], "cloudevents": mode}).status == 403
    pulled = post(router, "/v1/clients/shop/pull", token, {"types": ["order.*"], "cloudevents": "binary", "wait": 20})
    assert pulled.headers["ce-tardispublisher"] == "till"
