"""The states, and the answers to commits, as records of a checkpoint, and back."""

import sys
from collections.abc import Iterator

from tardis.core.ledger import Ledger
from tardis.core.states import State, Table
from tardis.place import Place, Record, place_of, position_of, size_of

ROWS = 2000
OPS = ("changes", "states", "fields", "answers")


class StateSnapshot:
    """Where no commit was ever made, it has no records."""

    def __init__(self, ledger: Ledger) -> None:
        self._changes, self._cancels_end = ledger.states.changes, ledger.cancels_end
        self._answers = tuple(ledger.answers.kept), tuple(ledger.answers.kept.values())
        self._tables = {
            client: (tuple(t.states), tuple(t.states.values()), tuple([s.fields.copy() for s in t.states.values()]))
            for client, t in ledger.states.tables.items()
        }

    def needed(self) -> Iterator[Place]:
        return (place for _, _, each in self._tables.values() for fields in each for place in fields.values())

    def records(self) -> Iterator[Record]:
        if self._changes or self._cancels_end or self._tables:
            counts = {"changes": self._changes, "cancels_end": self._cancels_end}
            yield {"op": "changes", **counts, "clients": list(self._tables)}
        for client, (keys, states, each) in self._tables.items():
            for start in range(0, len(keys), ROWS):
                values = [state[1:] for state in states[start : start + ROWS]]
                yield {"op": "states", "client": client, "keys": keys[start : start + ROWS], "values": values}
            rows = []
            for key, fields in zip(keys, each, strict=True):
                for name, place in fields.items():
                    rows.append((key, name, position_of(place), size_of(place)))
                    if len(rows) == ROWS:
                        yield {"op": "fields", "client": client, "rows": rows}
                        rows = []
            if rows:
                yield {"op": "fields", "client": client, "rows": rows}
        names, answers = self._answers
        for start in range(0, len(names), ROWS):
            yield {"op": "answers", "names": names[start : start + ROWS], "values": answers[start : start + ROWS]}


def restore(ledger: Ledger, record: Record) -> None:
    states = ledger.states
    match record["op"]:
        case "changes":
            states.changes, ledger.cancels_end = record["changes"], record["cancels_end"]
            states.tables = {client: Table() for client in record["clients"]}
        case "states":
            for key, (labels, *rest) in zip(record["keys"], record["values"], strict=True):
                states.put(record["client"], key, State({}, tuple(map(sys.intern, labels)), *rest))
        case "fields":
            table = states.tables[record["client"]].states
            for key, name, position, size in record["rows"]:
                table[key].fields[name] = place_of(position, size)
            states.entries += len(record["rows"])
        case "answers":
            for name, answer in zip(record["names"], record["values"], strict=True):
                ledger.answers.keep(name, answer)
