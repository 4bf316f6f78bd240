import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tardis_client.protocol import MAX_ERROR, Invalid, check_client_id, check_name, matches, shorten_error

texts = st.text("ab.", max_size=8)
patterns = st.text("ab.*", max_size=8)
starless = st.text(st.characters(exclude_characters="*"), max_size=6)


@given(patterns, texts)
def test_matching_agrees_with_a_regular_expression(pattern, event_type):
    expression = ".*".join(map(re.escape, pattern.split("*")))
    assert matches(pattern, event_type) == bool(re.fullmatch(expression, event_type))


@given(st.lists(st.tuples(starless, st.text(max_size=4)), max_size=5), starless)
def test_a_star_stands_for_any_run_of_characters(pieces, last):
    pattern = "".join(f"{fixed}*" for fixed, _ in pieces) + last
    assert matches(pattern, "".join(fixed + run for fixed, run in pieces) + last)


@given(starless, starless)
def test_a_pattern_without_a_star_matches_only_itself(pattern, other):
    assert matches(pattern, pattern)
    assert matches(pattern, other) == (pattern == other)


@pytest.mark.parametrize(
    ("pattern", "event_type"),
    [("a?*", "ab"), ("[a]*", "a"), ("a.*", "ab"), ("a.#*", "a.b"), ("A*", "a"), ("ab*ba", "aba"), ("*a*a", "a")],
)
def test_no_other_character_is_special_and_none_is_used_twice(pattern, event_type):
    assert not matches(pattern, event_type)


def test_a_pattern_that_would_make_a_regular_expression_backtrack_for_ever_gets_an_answer():
    assert not matches("*a" * 15 + "b*", "a" * 256)


@pytest.mark.parametrize("name", ["a", "customer logged in", "счёт.оплачен", "x" * 256, "a\u00a0b", "../x"])
def test_a_name_is_any_text(name):
    assert check_name("type", name) == name


@pytest.mark.parametrize("name", ["", "x" * 257, "a\n", "\x00", "\x7f", "\x85", "\ud800", 7, None])
def test_a_name_has_a_length_and_no_control_characters(name):
    with pytest.raises(Invalid, match=r"^type "):
        check_name("type", name)


@pytest.mark.parametrize("name", ["a/b", ".", ".."])
def test_a_client_id_must_fit_in_a_url(name):
    with pytest.raises(Invalid, match="client id"):
        check_client_id(name)


def test_a_long_error_keeps_both_ends():
    short = shorten_error("first" + "x" * 100_000 + "last")
    assert (short[:5], short[-4:]) == ("first", "last")
    assert len(short) <= MAX_ERROR
