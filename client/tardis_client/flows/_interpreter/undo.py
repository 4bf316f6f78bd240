"""The list of finished steps that can be undone: a field for each, in order of completion."""

from tardis_client.flows._interpreter.activations import ActivationTree
from tardis_client.flows._values import Json

MOST_READ = 2000


def record(tree: ActivationTree, number: str, function: str, inputs: Json) -> None:
    """Add a finished step to the list.

    `inputs` are what the undo will be given, so that each pass of a loop is undone with its own properties.
    """
    head = tree.state.head
    place = head.get("undos", 0)
    head["undos"] = place + 1
    effect = tree.effect_id(number)
    entry = {"step": tree.nodes[number]["step"], "function": function, "in": tree.transactions_above(number)}
    tree.state.set(f"undo.{place}", entry | {"inputs": inputs | {"effect": f"{effect}-undo", "undoes": effect}})


def begin_next(tree: ActivationTree, transaction: str) -> bool:
    """Undo the last step that finished in the transaction. Returns whether there was one."""
    state, frame = tree.state, tree.nodes[transaction]
    top = frame.get("cursor", state.head.get("undos", 0) - 1)
    for place in range(top, frame["first"] - 1, -1):
        if not state.has_read(f"undo.{place}"):
            # Entries that were undone already, or are another branch's, are passed in ever longer strides.
            lowest = max(frame["first"], place - min(top - place, MOST_READ))
            state.need(f"undo.{other}" for other in range(lowest, place + 1))
        entry = state.find(f"undo.{place}")
        if entry and transaction in entry["in"]:
            frame["cursor"] = place
            state.log("undoing", entry["step"], entry["function"])
            call(tree, tree.add(entry["step"], transaction, "new", undo=place, function=entry["function"]))
            return True
    return False


def call(tree: ActivationTree, number: str) -> None:
    entry = tree.state.get(f"undo.{tree.nodes[number]['undo']}")
    tree.call(number, entry["function"], entry["inputs"])


def cross_off(tree: ActivationTree, number: str, what: str) -> None:
    """Take a step off the list, once its undo is done or skipped."""
    node = tree.remove(number)
    tree.state.delete(f"undo.{node['undo']}")
    tree.nodes[node["in"]]["cursor"] = node["undo"] - 1
    tree.state.log(what, node["step"], node["function"])
    if what == "skipped":
        tree.state.name_step("not_undone", node["step"])
