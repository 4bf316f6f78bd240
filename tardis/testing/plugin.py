"""The pytest plugin. Every pytest run in the environment loads it, so it imports the server only when asked for one."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from tardis.testing.fixture import RouterFixture


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", 'tardis(**settings): settings for tardis_router, like delivery_retry_first="1h"')


@pytest.fixture
def tardis_router(request: pytest.FixtureRequest) -> Iterator["RouterFixture"]:
    """A real Tardis router, empty and on a free port, which clients use by default."""
    from tardis.testing.fixture import running_router

    settings: dict[str, object] = {}
    for marker in request.node.iter_markers("tardis"):  # The nearest comes first, and wins.
        if marker.args:
            raise TypeError('the tardis marker takes settings by name, like delivery_retry_first="1h"')
        settings = {**marker.kwargs, **settings}
    with running_router(settings) as router:
        yield router
