"""200 jobs on two APIs and three workers, while all of them, the database and the broker fail. See docs/failures.md."""

import argparse
import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

from tests.faults.storm import FAULTS, weather
from tests.server.harness import SETUPS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("setups", nargs="*", default=SETUPS, help=f"of {', '.join(SETUPS)}")
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--jobs", type=int, default=200)
parser.add_argument("--rounds", type=int, default=1, help="how many times each kind of fault strikes")
chosen = parser.parse_args()

for setup in chosen.setups:
    faults = [*FAULTS, "freeze_writer" if setup == "embedded" else "kill_worker"] * chosen.rounds
    began, logs = time.monotonic(), io.StringIO()
    try:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(logs):
            sizes = {"n_jobs": chosen.jobs, "n_apis": 2, "n_workers": 3}
            counts = weather(setup, Path(folder), seed=chosen.seed, faults=faults, **sizes)
    except BaseException:
        print(logs.getvalue(), file=sys.stderr)
        raise
    print(f"{setup}: every promise held, in {time.monotonic() - began:.0f} s: {counts}", flush=True)
