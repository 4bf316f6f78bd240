from tests.failover.conftest import database, join, shared_cluster  # noqa: F401 (fixtures)
