import pytest

from tests.operations.service import Service


@pytest.fixture
def service(shared_router, name):
    """A client id of the test's own, subscribed to the types under its name."""
    return Service(shared_router, name)
