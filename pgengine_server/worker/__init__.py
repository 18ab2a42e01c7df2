"""Celery workers, for training and for inference."""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from pgengine_server.settings import Settings


def run(settings: "Settings", queue: Literal["training", "inference"], concurrency: int, *, lazy: bool = False) -> None:
    """Work until SIGTERM or Ctrl-C, then checkpoint any running jobs and return.

    A `lazy` inference worker loads the engine, which takes seconds and 160 MiB, only when a query needs it.
    """
    # Imported late: every trainer process imports this package, and needs neither Celery nor SQLAlchemy.
    from pgengine_server.worker.app import work

    work(settings, queue, concurrency, lazy)
