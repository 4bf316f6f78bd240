import pytest
from sqlalchemy import create_engine

from tardis_client.sqlalchemy import metadata


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request, tmp_path, name):
    """An empty database."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/shop.db"
    cluster = request.getfixturevalue("postgres")
    cluster.sql(f"create database {name}")
    return cluster.url(name).replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture
def engine(database_url):
    engine = create_engine(database_url)
    metadata.create_all(engine)
    yield engine
    engine.dispose()
