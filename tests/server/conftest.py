import pytest

from tests.server.harness import SETUPS, deployment


@pytest.fixture(params=SETUPS)
def site(request, tmp_path):
    """An empty deployment in each set-up, with nothing started."""
    with deployment(request.param, tmp_path) as made:
        yield made


@pytest.fixture
def embedded(tmp_path):
    with deployment("embedded", tmp_path) as made:
        yield made


@pytest.fixture(params=["embedded", "postgres"])
def database(request, tmp_path):
    """An empty deployment on each database."""
    with deployment(request.param, tmp_path) as made:
        yield made


@pytest.fixture(scope="module", params=["embedded", "postgres"])
def shared(request, tmp_path_factory):
    """The same, for all of a module's tests."""
    with deployment(request.param, tmp_path_factory.mktemp("shared")) as site:
        yield site
