import pytest


@pytest.fixture
def router(shared_router):
    return shared_router
