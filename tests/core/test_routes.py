import re

from hypothesis import given
from hypothesis import strategies as st

from tardis.core.routes import Routes

subscriptions = st.tuples(st.text("a.*", min_size=1, max_size=3), st.sampled_from("xyz"))


@given(st.lists(subscriptions, max_size=30), st.lists(st.text("a.?*", min_size=1, max_size=4), min_size=1, max_size=5))
def test_routes_agree_with_trying_every_pattern_as_subscriptions_come_and_go(changes, types):
    routes, model = Routes(), set()
    for change in changes + changes:
        (routes.remove if change in model else routes.add)(*change)
        model ^= {change}
        for event_type in types:
            fits = {name for p, name in model if re.fullmatch(".*".join(map(re.escape, p.split("*"))), event_type)}
            assert routes.subscribers(event_type) == sorted(fits)
    assert not any(vars(routes.patterns).values())
