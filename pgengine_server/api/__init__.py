"""The HTTP API."""

from pgengine_server.api.access.guard import check_exposure
from pgengine_server.children import loading
from pgengine_server.settings import Settings

__all__ = ["check_exposure", "run"]


def run(settings: Settings, host: str, port: int) -> None:
    """Serve until SIGINT or SIGTERM."""
    check_exposure(settings, host)
    # Only now, so that a refusal does not wait for the kernels to load.
    with loading():
        from pgengine_server.api.server import serve

    serve(settings, host, port)
