"""A bad option is an error on the line where it is written."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tardis_client import Client, InvalidEvent, Retry, SyncClient
from tardis_client.protocol import matches, overlap
from tardis_client.protocol.durations import check_rate, interval_of, parse_duration, show_duration


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"rate": 5}, 'text like "5/s"'),
        ({"rate": "5/sec"}, 'text like "5/s"'),
        ({"rate": "0/s"}, "pause them"),
        ({"rate": "1/0s"}, "above 0"),
        ({"max_in_flight": 0}, "max_in_flight must be a whole number from 1"),
        ({"max_per_group": True}, "max_per_group must be a whole number"),
        ({"priority": "high"}, "priority must be a whole number"),
        ({"backoff": "1m"}, "the first and the longest wait"),
        ({"backoff": ("6h", "1m")}, "longer than its longest"),
        ({"timeout": "soon"}, "timeout: 'soon' is not a duration"),
        ({"timeout": float("nan")}, "timeout must be from 1ms"),
        ({"batch": 5000}, "batch must be a whole number from 1 to 4,096"),
        ({"batch_wait": 1}, "batch_wait needs batch"),
        ({"max_inflight": 3}, "did you mean 'max_in_flight'"),
        ({"broadcast": True, "rate": "5/s"}, "no rate"),
    ],
)
@pytest.mark.parametrize("kind", [Client, SyncClient])
def test_a_bad_option_of_a_handler(kind, options, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        kind("mail").on("mail.reset", **options)


@pytest.mark.parametrize(
    ("expression", "options", "complaint"),
    [
        ("0 25 * * *", {}, "bad hour"),
        ("0 0 2 * * *", {}, "five fields"),
        ("@reboot", {}, "five fields"),
        ("0 0 30 2 *", {}, "bad day-of-month"),
        ("0 0 1 * */7#5", {}, "is wrong"),
        ("0 2 * * *", {"tz": "Berlin"}, "not a time zone"),
        ("0 2 * * *", {"tz": "../etc/passwd"}, "not a time zone"),
        ("0 2 * * *", {"tz": "Europe"}, "not a time zone"),
        ("0 2 * * *", {"name": "a.b"}, "no dot or star"),
        ("0 2 * * *", {"rate": "1/s"}, "not an option here"),
    ],
)
def test_a_bad_schedule(expression, options, complaint):
    with pytest.raises((ValueError, TypeError), match=complaint):
        Client("reports").cron(expression, **{"name": "nightly"} | options)


def test_a_schedule_has_one_handler():
    reports = Client("reports")
    reports.cron("@daily", name="nightly")(lambda event: 1)
    with pytest.raises(ValueError, match="has a handler already"):
        reports.every(timedelta(days=1), name="nightly")(lambda event: 2)


@pytest.mark.parametrize(("first", "second"), [({"batch": 5}, {}), ({}, {"batch": 5}), ({"batch": 5}, {"batch": 5})])
def test_a_batch_handler_shares_no_type_with_another(first, second):
    stats = Client("stats")
    stats.on("page.*", **first)(lambda events: 1)
    stats.on("cart.*", **second)(lambda events: 2)
    with pytest.raises(ValueError, match=r"'\*\.viewed' overlaps 'page\.\*'"):
        stats.on("*.viewed", **second)(lambda events: 3)


def test_a_typed_batch_handler_takes_a_list():
    @dataclass
    class View:
        page: str

    def store(view: View): ...

    with pytest.raises(TypeError, match=r"annotate 'view' as list"):
        Client("stats").on("page.viewed", batch=5)(store)


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"timer": "t"}, "give delay or at too"),
        ({"timer": "", "delay": 1}, "timer has 0 characters"),
        ({"expires": 0}, "expires must be from 1ms"),
        ({"expires": "-5m"}, "not a duration"),
        ({"expires": datetime(2030, 1, 1)}, "time with its zone"),
        ({"group": 7}, "group must be text"),
        ({"delay": "1 hour"}, "not a duration"),
    ],
)
async def test_a_bad_field_of_an_event(fields, complaint):
    async with Client("web", url="http://127.0.0.1:1") as web:
        with pytest.raises(InvalidEvent, match=complaint):
            await web.publish("mail.reset", "", **fields)


def test_every_duration_may_be_text():
    assert (Client("mail", grace="2m").grace, Retry(after="1.5h").after) == (120, 5400)


def test_rates_have_one_spelling():
    assert [check_rate(rate) for rate in (" 5 / S", "300/15m")] == ["5/s", "300/15m"]
    assert [interval_of(rate) for rate in ("5/s", "0.5/s", "300/15m", "24/d")] == [0.2, 2, 3, 3600]


@given(st.integers(1, 10**9))
def test_a_duration_is_shown_as_it_is_read(milliseconds):
    assert parse_duration(show_duration(milliseconds / 1000)) == pytest.approx(milliseconds / 1000)


SHORT_TYPES = ["".join(letters) for length in range(1, 7) for letters in product("ab", repeat=length)]


@given(st.text("ab*", min_size=1, max_size=4), st.text("ab*", min_size=1, max_size=4))
def test_two_patterns_overlap_just_when_a_type_fits_both(first, second):
    assert overlap(first, second) == any(matches(first, each) and matches(second, each) for each in SHORT_TYPES)
