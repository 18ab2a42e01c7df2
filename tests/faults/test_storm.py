"""The short form of `python -m benchmarks.faults`."""

import pytest

from tests.faults.storm import FAULTS, weather
from tests.server.harness import SETUPS

# test_serve.py kills the whole embedded server. An API knows the broker only when it publishes.
SHORT = {
    "embedded": ("freeze_writer", "freeze_worker", "wipe_broker", "double_messages"),
    "redis": FAULTS,
    "rabbitmq": ("kill_worker", "restart_database", "wipe_broker", "double_messages"),
}


@pytest.mark.parametrize("setup", SETUPS)
def test_no_job_or_write_is_lost_or_repeated(setup, tmp_path):
    counts = weather(setup, tmp_path, seed=0, n_jobs=20, n_apis=1, n_workers=2, faults=SHORT[setup])
    assert counts["jobs"] > 20
    assert counts["rewinds"] > 0
    assert counts["rewards"] > 0
