import pytest

from pgengine_client import Client
from tests.server.calls import TINY
from tests.server.harness import deployment

KEY = "a-key-for-this-test"


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    settings = {"api_key": KEY, "env_modules": "tests.server.faulty_envs", "outgoing_hosts": "127.0.0.1"}
    settings["max_attempts"] = 1  # each retry of a faulty environment would start another trainer
    with deployment("embedded", tmp_path_factory.mktemp("client"), **settings) as made:
        made.url = made.serve().url
        yield made


@pytest.fixture
def client(site, monkeypatch):
    monkeypatch.setenv("PGENGINE_URL", site.url)
    monkeypatch.setenv("PGENGINE_API_KEY", KEY)
    with Client() as made:
        yield made


@pytest.fixture(scope="session")
def job(site):
    with Client(site.url, KEY) as client:
        return client.train(**TINY)
