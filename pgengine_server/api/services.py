"""What the routes of one API process share."""

import asyncio
from functools import partial
from typing import Annotated

from fastapi import Depends
from starlette.requests import HTTPConnection

from pgengine_server import store
from pgengine_server.api.access.keyring import Keyring
from pgengine_server.api.bodies import Bodies
from pgengine_server.api.environments import Environments
from pgengine_server.api.exchanges import Exchanges
from pgengine_server.api.job_feed import JobFeed
from pgengine_server.api.poller import Poller
from pgengine_server.api.serving.group_commit import GroupCommit
from pgengine_server.api.serving.inference import Inference
from pgengine_server.api.serving.targets import Targets
from pgengine_server.api.serving.worker_queries import WorkerQueries
from pgengine_server.settings import Settings
from pgengine_server.store import decisions, events, experiments
from pgengine_server.store.wakeups import Wakeups


class Services:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.db = store.connect(settings)
        self.bodies = Bodies(settings)
        self.keyring = Keyring(self.db, settings)
        self.wakeups = Wakeups(settings)
        self.environments = Environments(settings)
        self.workers = WorkerQueries(settings, self.db, self.wakeups)
        self.targets = Targets(self.db)
        self.inference = Inference(settings, self.db, self.targets, self.workers)
        self.rewards = GroupCommit(partial(decisions.reward, self.db))
        self.simulators = Exchanges(self.db, self.wakeups)
        self.dataset_work = asyncio.Semaphore(1)
        """Uploads are parsed in turn: threads would be no faster, and each takes memory."""
        self.unfinished = Poller(partial(events.unfinished, self.db), tick_seconds=0.004)
        self.events = Poller(partial(events.following, self.db), tick_seconds=0.02)
        self.experiments = Poller(partial(experiments.statuses, self.db), tick_seconds=0.02)
        self.feed = JobFeed(self.db)

    def stop(self) -> None:
        """End all waiting, so that streams and held requests do not keep the server from shutting down."""
        for waiting in (self.unfinished, self.events, self.experiments, self.feed, self.simulators):
            waiting.stop()

    def close(self) -> None:
        self.keyring.close()
        self.wakeups.close()
        self.db.close()


async def _services(request: HTTPConnection) -> Services:
    services: Services = request.app.state.services
    return services


UseServices = Annotated[Services, Depends(_services)]
