"""Answering requests with operators' jobs: their progress, their results, and the plans of dry runs."""

from collections.abc import AsyncGenerator

import orjson
from starlette.requests import Request
from starlette.responses import Response

from tardis.operations.plans import Job, Plans
from tardis.records import Json
from tardis.web.access import Access
from tardis.web.middleware import rights_of
from tardis.web.replies import reply, stored
from tardis.web.routes.streams import LINES, GuardedStream


class Jobs:
    """Runs jobs for requests. It keeps each dry run's plan for the token that asked, and answers with its name."""

    def __init__(self, access: Access) -> None:
        self._access = access
        self._plans = Plans()

    async def answer(self, request: Request, job: Job) -> Response:
        """Answer with a job's result, after its progress if the caller accepts lines of JSON."""
        async with self._access.as_long_as(rights_of(request)):
            latest = await anext(job)  # A refusal at the start still gets its status code.
            if LINES not in request.headers.get("accept", ""):
                async for step in job:
                    latest = step
                return reply(self._shown(request, latest))

        async def steps() -> AsyncGenerator[bytes]:
            yield orjson.dumps(self._shown(request, latest)) + b"\n"
            async for step in job:
                yield orjson.dumps(self._shown(request, step)) + b"\n"

        return GuardedStream(steps(), self._access, rights_of(request))

    async def answer_briefly(self, request: Request, job: Job) -> Response:
        """Answer with the result of a job that has no other step, unless the disk takes too long."""
        return reply(self._shown(request, await stored(anext(job))))

    async def confirm(self, request: Request, name: str, *, discard_new: bool) -> Response:
        return await self.answer(request, self._plans.confirm(name, rights_of(request), discard_new=discard_new))

    def _shown(self, request: Request, step: Json) -> Json:
        return step | {"plan": self._plans.keep(step["plan"], rights_of(request))} if "plan" in step else step
