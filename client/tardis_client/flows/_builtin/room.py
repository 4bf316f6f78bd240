"""How large a built-in step's result may be, so that it never fails for that after it has had its effect."""

from tardis_client.flows._values import MAX_ITEM_RESULT, MAX_PROPS, Json, encode, plain
from tardis_client.flows.context import Context

MARGIN = 2048
"""For the name of the property that takes the result."""
LEAST = 64


def check_fits(context: Context, result: Json) -> None:
    """Raise `ValueError` unless the run can keep this result."""
    others = {name: value for name, value in context.run_props.items() if name not in result}
    room = MAX_ITEM_RESULT if context.index is not None else MAX_PROPS - MARGIN - len(encode(others))
    plain("the result", [result], max(LEAST, room))  # With `into`, it lies one level deeper.
