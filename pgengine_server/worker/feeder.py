"""The supervisor's side of a job that learns from remote simulators."""

import time

from pgengine_server.store import feeds
from pgengine_server.store.leases import Lease
from pgengine_server.worker.messages import Message
from pgengine_server.worker.trainer_process import TrainerProcess

_SHORTEST_WAIT_SECONDS, _WAIT_SHARE = 0.005, 0.1


class Feeder:
    def __init__(self, lease: Lease, trainer: TrainerProcess) -> None:
        self._lease, self._trainer = lease, trainer
        self._after: int | None = None
        self._since = 0.0

    @property
    def starved(self) -> float:
        """For how many seconds the trainer has been waiting for experience."""
        return 0 if self._after is None else time.monotonic() - self._since

    def patience(self, most: float) -> float:
        """How long until the database is worth another look."""
        return most if self._after is None else min(most, _SHORTEST_WAIT_SECONDS + _WAIT_SHARE * self.starved)

    def hear(self, message: Message) -> None:
        if message.type == "offer":
            self._lease.offer(b"".join(message.blobs[0]), **message.fields)
        else:
            self._after, self._since = message.fields["after"], time.monotonic()

    def feed(self) -> None:
        if self._after is not None and (chunks := feeds.fetch(self._lease.db, self._lease.job.number, self._after)):
            self._after = None
            self._trainer.send("experience", [chunks], count=len(chunks))
