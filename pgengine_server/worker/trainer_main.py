"""The trainer process. It runs one job after another, and knows nothing of the database or the broker."""

import contextlib
import gc
import itertools
import logging
import os
import signal
from collections import deque
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from pgengine.datasets import reading
from pgengine.envs.catalogue import import_modules
from pgengine.errors import Diverged, InvalidFile, InvalidInput
from pgengine.jobs import KINDS, Inputs, policy_from_bytes
from pgengine.run import Run
from pgengine_server import logs
from pgengine_server.settings import Settings
from pgengine_server.worker import messages, scoring
from pgengine_server.worker.mailboxes import Inbox, Outbox
from pgengine_server.worker.messages import Pieces

log = logging.getLogger("pgengine_server.trainer")

_NICENESS = 10  # on a core that they share, queries go first


def _start(job: messages.Message, settings: Settings, inbox: Inbox) -> Run:
    files = {name: b"".join(blob) for name, blob in zip(job.fields["files"], job.blobs, strict=True)}
    import_modules(settings.env_modules)
    kind, spec = KINDS[job.fields["kind"]], job.fields["spec"]
    policy = policy_from_bytes(files.pop("policy")) if "policy" in files else None
    dataset = reading.from_bytes(files.pop("dataset")) if "dataset" in files else None
    for_text = partial(scoring.score, settings.outgoing_hosts), settings.text_models, settings.max_job_memory_bytes
    return kind.start(kind.load_spec(spec), Inputs(files["state"] or None, policy, dataset, inbox, *for_text))


def _train(trainer: Run, inbox: Inbox, outbox: Outbox) -> dict[str, Pieces]:
    """Run until done or told to stop. Returns the files to keep."""
    while True:
        outbox.advance(trainer)
        command = inbox.command()
        if command == "drop":
            return {}
        if trainer.done:
            return outbox.conclude(trainer)
        if command == "stop" or trainer.stalled:
            return {"state": trainer.pieces()}
        if command == "save" or outbox.due:
            outbox.report({"state": trainer.pieces()} if command else {})


def _run(job: messages.Message, settings: Settings, inbox: Inbox, outbox: Outbox) -> None:
    trainer = _start(job, settings, inbox)
    try:
        files = _train(trainer, inbox, outbox)
    finally:
        with contextlib.suppress(Exception):  # the outcome is settled, whatever the environment raises on closing
            trainer.close()
    outbox.report(files, last=True, stalled=trainer.stalled)


def _failure(error: Exception) -> dict[str, Any]:
    match error:
        case Diverged():
            return {"code": "diverged", "message": str(error), "step": error.step, "retry": False}
        case InvalidInput():
            return {"code": "cannot_run", "message": str(error), "retry": False}
        case InvalidFile():
            return {"code": "unreadable_state", "message": str(error), "retry": False}
    log.error("the job raised an exception", exc_info=error)
    code = "out_of_memory" if isinstance(error, MemoryError) else "exception"
    return {"code": code, "message": f"{type(error).__name__}: {error}"[:2000]}


def _serve(connection: Connection) -> None:
    # A service manager signals every process of a unit. Stopping is the supervisor's call, after a checkpoint.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    os.nice(_NICENESS)
    gc.freeze()  # or each full collection walks all of Numba
    settings, outbox = Settings(), Outbox(connection)
    logs.configure(settings, "trainer")
    messages.send(connection, "ready")
    while True:
        message = messages.receive(connection)
        if message.type != "train":  # it was meant for a job that has ended
            deque(itertools.chain(*message.blobs), maxlen=0)
            continue
        outbox.begin()
        with logs.bound(job_id=message.fields.get("job_id")):
            try:
                _run(message, settings, Inbox(connection, outbox), outbox)
            except Exception as error:
                outbox.report({}, last=True, failure=_failure(error))


def main(descriptor: str) -> None:
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(Connection(int(descriptor)))
