"""What flows raise."""

from collections.abc import Iterable

from tardis_client.errors import TardisError, WrongProgram


class FlowError(WrongProgram):
    """A flow cannot be used as it is. Each of `problems` names the file, the step and the cause."""

    def __init__(self, source: str, problems: Iterable[str]) -> None:
        self.problems = [f"{source}: {problem}" if source else problem for problem in problems]
        super().__init__("\n".join(self.problems))


class RunRefused(TardisError):
    """A start, signal, cancel or retry was not allowed. `code` says why."""
