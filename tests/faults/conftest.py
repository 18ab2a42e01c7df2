import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.faults.services import Postgres
from tests.server.harness import deployment


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def site(postgres, tmp_path):
    """Nothing started, on a PostgreSQL that the test may stop."""
    with deployment("embedded", tmp_path, database_url=postgres.url, lease_seconds=1) as made:
        yield made


@pytest.fixture
def small_disk():
    with tempfile.TemporaryDirectory(prefix="pgengine-faults-") as folder:
        if os.geteuid() or subprocess.call(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", folder]):
            pytest.skip("needs the right to mount a tmpfs")
        try:
            yield Path(folder)
        finally:
            subprocess.check_call(["umount", "--lazy", folder])
