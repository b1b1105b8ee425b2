import pytest

from tests.cluster.servers import Cluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(autouse=True)
def _leaving_no_job(cluster):
    """Or one failure would take the slots of every later test."""
    yield
    cluster.cancel_all()
