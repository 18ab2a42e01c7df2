import pytest

from tests.text import tiny


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {kind: tiny.save(folder / kind, kind) for kind in ("gpt2", "gemma2", "t5", "classifier")}
