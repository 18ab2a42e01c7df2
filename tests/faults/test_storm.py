"""The short form of `python -m benchmarks.faults`."""

import pytest

from tests.faults.storm import FAULTS, weather
from tests.server.harness import SETUPS

# Workers and faults. What depends on no broker strikes once; test_serve.py kills the whole embedded server.
SHORT = {
    "embedded": (1, ["freeze_writer", "wipe_broker", "double_messages"]),
    "redis": (2, FAULTS),
    "rabbitmq": (1, ["kill_worker", "delete_queue", "double_messages"]),
}


@pytest.mark.parametrize("setup", SETUPS)
def test_no_job_or_write_is_lost_or_repeated(setup, tmp_path):
    n_workers, faults = SHORT[setup]
    counts = weather(setup, tmp_path, seed=0, n_jobs=20, n_apis=1, n_workers=n_workers, faults=faults)
    assert counts["jobs"] > 20
    assert counts["rewinds"] > 0
    assert counts["rewards"] > 0
