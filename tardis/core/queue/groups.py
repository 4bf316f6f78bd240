"""Fair turns among the groups of some ready events."""

from collections import OrderedDict, deque
from collections.abc import Callable, Set

from tardis.core.queue.fifo import Fifo

NO_GROUP = ""
"""The group of the events that have none."""
FULL = 2**62
"""Stands for the load of a group that is at its `max_per_group`."""

Load = Callable[[str], int]
"""Gives the number of a group's events that are in flight, or `FULL`."""


class GroupQueue:
    """Ready events, in order within each group. The group with the lowest load comes first, and equals take turns.

    Each group is listed under the load that it last had here. One whose load has risen is moved when it comes first,
    and one whose load has fallen by `reconsider`. So no step depends on the number of groups that wait.
    """

    def __init__(self) -> None:
        self._events: dict[str, int | Fifo] = {}  # Most of a million groups have one event, which needs no queue.
        self._idle: deque[str] = deque()
        self._busy: dict[int, OrderedDict[str, None]] = {}
        self._loads: dict[str, int] = {}  # of the busy groups

    def __bool__(self) -> bool:
        return bool(self._events)

    @property
    def is_busy(self) -> bool:
        """Whether any group is listed with a load."""
        return bool(self._loads)

    def extend(self, group: str, seqs: list[int]) -> None:
        if len(seqs) == 1 and group not in self._events:
            self._events[group] = seqs[0]
            self._idle.append(group)
        else:
            self._fifo(group, self._idle.append).extend(seqs)

    def put_released(self, group: str, seqs: list[int]) -> None:
        """Put events at the front of their group."""
        self._fifo(group, self._idle.appendleft).put_released(seqs)

    def first(self, load_of: Load) -> tuple[int, str, int] | None:
        """The load and the name of the group whose turn it is, and its first event. None if every group is full."""
        while (listed := 0 if self._idle else min(self._busy, default=FULL)) < FULL:
            group = next(iter(self._busy[listed])) if listed else self._idle[0]
            if (load := load_of(group)) <= listed:
                events = self._events[group]
                return load, group, events if isinstance(events, int) else events.first()
            self._unlist(group)
            self._list(group, load)
        return None

    def pop(self, group: str, *, ends_turn: bool) -> None:
        """Remove the event that `first` gave. Unless it `ends_turn`, as a leased one does, the group stays first."""
        events = self._events[group]
        if isinstance(events, int) or len(events) == 1:
            del self._events[group]
            self._unlist(group)
            return
        events.drop(1)
        if ends_turn:
            self._list(group, self._unlist(group) + 1)

    def reconsider(self, groups: Set[str], load_of: Load) -> bool:
        """Take note that the load of these groups has fallen. Returns whether any of them was full."""
        loads = {group: self._unlist(group) for group in sorted(self._loads.keys() & groups)}
        for group in loads:
            self._list(group, load_of(group))
        return FULL in loads.values()

    def _fifo(self, group: str, list_new: Callable[[str], None]) -> Fifo:
        events = self._events.get(group)
        if events is None:
            list_new(group)
        if not isinstance(events, Fifo):
            events = self._events[group] = Fifo(() if events is None else (events,))
        return events

    def _list(self, group: str, load: int) -> None:
        if not load:
            self._idle.append(group)
            return
        self._loads[group] = load
        if load not in self._busy:
            self._busy[load] = OrderedDict()
        self._busy[load][group] = None

    def _unlist(self, group: str) -> int:
        """Returns the load under which it was listed. An idle group must be the first."""
        if not (load := self._loads.pop(group, 0)):
            self._idle.popleft()
        elif len(self._busy[load]) == 1:
            del self._busy[load]
        else:
            del self._busy[load][group]
        return load
