"""The broker, whose messages only wake workers. Losing one costs a delay; doubling one costs a query."""

import logging
from typing import Any

from celery import Celery

from pgengine_server.settings import Settings, StartupError
from pgengine_server.store.database import make_data_dir
from pgengine_server.store.workers import Queue

log = logging.getLogger(__name__)

TASKS: dict[Queue, str] = {"training": "pgengine.train", "inference": "pgengine.answer"}
# Unbounded, a publisher waits for ever on a Redis that accepts connections and says nothing.
_BOUNDS = {"redis": {"socket_timeout": 1, "socket_connect_timeout": 1}, "amqp": {"read_timeout": 1, "write_timeout": 1}}


def queue_name(settings: Settings, queue: Queue) -> str:
    return f"{settings.broker_prefix}.{queue}"


def celery_app(settings: Settings, *, bounded: bool = False) -> Celery:
    """An app on the settings' broker; if `bounded`, one that gives up on it within about 1.5 seconds."""
    app = Celery("pgengine", set_as_current=False, fixups=[])
    options: dict[str, Any] = {}
    if settings.broker_url is None:
        app.conf.broker_transport = "pgengine_server.store.embedded_broker:Transport"
        url, options["folder"] = "localhost", str(make_data_dir(settings))
    else:
        url = settings.broker_url.get_secret_value()
        kind = url.partition("://")[0]
        if kind not in ("redis", "rediss", "amqp", "amqps"):
            raise StartupError("PGENGINE_BROKER_URL must start with redis://, rediss://, amqp:// or amqps://")
        if kind.startswith("redis"):
            options["global_keyprefix"] = f"{settings.broker_prefix}:"
            options["visibility_timeout"] = settings.broker_visibility_seconds
        if bounded:
            options |= {"max_retries": 0, **_BOUNDS["redis" if kind.startswith("redis") else "amqp"]}
            app.conf.broker_connection_timeout = 1
    app.conf.update(
        # Unlike `broker_url`, these two are not overridden by another project's CELERY_BROKER_URL.
        broker_read_url=url,
        broker_write_url=url,
        broker_transport_options=options,
        task_publish_retry=False,
        task_ignore_result=True,
    )
    return app


class Wakeups:
    """Wakes workers. Call it after the commit, and off the event loop. It says False if the broker is away."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._app = celery_app(settings, bounded=True)

    def training(self) -> bool:
        """Have a worker take the job that has waited longest. If this fails, the sweep does it later."""
        return self._send("training")

    def inference(self, query_id: str) -> bool:
        return self._send("inference", query_id)

    def close(self) -> None:
        self._app.close()

    def _send(self, queue: Queue, *args: str) -> bool:
        try:
            self._app.send_task(TASKS[queue], args, queue=queue_name(self._settings, queue), ignore_result=True)
        except Exception as error:  # each transport has exceptions of its own
            log.warning("could not wake a worker for %s: %s", queue, type(error).__name__)
            return False
        return True
