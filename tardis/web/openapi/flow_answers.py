"""The shapes of the answers about flows."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from tardis.web.openapi.answers import Answer


class FlowFunction(Answer):
    name: str
    doc: str
    undo: str | None
    uses: list[str]
    builtin: bool
    settings: list[str] = Field(description="What a built-in step takes in its `props`.")


class FlowResource(Answer):
    name: str
    doc: str


class FlowChanged(Answer):
    version: int = Field(description="It rises with each change of a drawn flow, and is 0 for any other.")
    by: str | None = Field(description="The name of the token that made this version.")
    at: datetime | None


class FlowEntry(FlowChanged):
    revision: str
    mode: Literal["run", "stream"]
    retired: bool
    drawn: bool
    stopped: bool
    handing_over: bool


class FlowApp(Answer):
    workers: int
    functions: list[FlowFunction]
    resources: list[FlowResource]
    flows: dict[str, FlowEntry]


class FlowRevision(Answer):
    revision: str
    at: datetime
    by: str | None


class WorkerProblem(Answer):
    worker: str
    revision: str
    message: str


class Draining(Answer):
    client: str
    step: str | None
    type: str
    unfinished: int


class FlowDetails(FlowEntry):
    revisions: list[FlowRevision]
    problems: list[WorkerProblem]
    draining: list[Draining]


class FlowProblem(Answer):
    step: str | None
    message: str


class FlowFile(Answer):
    name: str
    text: str


class FlowChecked(FlowChanged):
    document: str | None = Field(description="As JSON text.")
    revision: str | None
    problems: list[FlowProblem]
    changes: list[str]
    file: FlowFile | None


class RunEntry(Answer):
    number: int
    at: datetime
    what: str
    step: str | None
    detail: str | None


class RunActivity(Answer):
    id: str
    step: str
    state: Literal["running", "retrying", "waiting", "sleeping", "parked", "no_worker"]
    is_undo: bool
    function: str | None
    signals: list[str]
    due: datetime | None
    item: int | None
    attempt: int
    error: str | None


class RunMap(Answer):
    step: str
    done: int
    count: int


class WholeRun(Answer):
    flow: str
    key: str
    revision: str | None
    id: str
    status: str
    steps: list[str]
    error: str | None
    started_at: datetime
    updated_at: datetime
    ended_at: datetime | None
    props: str = Field(description="As JSON text.")
    history: list[RunEntry]
    undoing: bool
    not_undone: list[str]
    in_doubt: list[str]
    activities: list[RunActivity]
    maps: list[RunMap]


class ShownRequest(Answer):
    kind: str
    name: str | None
    at: datetime
    state: Literal["queued", "done", "refused"]
    code: str | None
    message: str | None
    id: str | None
    seq: int | None


class ShownRun(Answer):
    shard: int | None = Field(description="The shard that has this key, if it is another.")
    requests: list[ShownRequest]
    run: WholeRun | None


class RunPreview(Answer):
    ok: bool
    code: str
    message: str
    at: str | None = Field(description="Send it with the request, which is then refused if the run has moved on.")
    key: str
