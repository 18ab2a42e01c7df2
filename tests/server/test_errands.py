"""This module is also the errand, so it imports little."""

import os
import time
from functools import partial

from pgengine.errors import InvalidInput
from pgengine_server import errands


def _fork_and_crash(task, file):
    if not (forked := os.fork()):
        time.sleep(1000)
    yield forked
    yield errands.refusal(InvalidInput.of(task["field"], f"{file.decode()} \ud800"))
    os._exit(3)


main = partial(errands.perform, _fork_and_crash)


def test_an_errand_that_dies_keeps_its_answers_and_leaves_no_process():
    import psutil

    from tests.server.harness import ROOT, running, wait_for

    with errands.start(__name__, {"field": "id"}, [b"no ", b"licence"], {"PYTHONPATH": str(ROOT)}) as errand:
        assert errand.process.wait() == 3
        pid, refusal = errand.answers()
        forked = psutil.Process(pid)
        assert running(forked)
    assert refusal == {"problems": [{"field": "id", "message": "no licence ?", "suggestion": None}]}
    wait_for(lambda: not running(forked))
