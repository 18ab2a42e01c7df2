"""The entry point of the processes that `pgengine serve` starts. Each imports only what it needs."""

import sys

from pgengine_server.settings import Settings, StartupError


def _run(arguments: tuple[str, ...]) -> None:
    match arguments:
        case ["api", host, port]:
            from pgengine_server import api

            api.run(Settings(), host, int(port))
        case [("training" | "inference") as queue, concurrency]:
            from pgengine_server import worker

            # The kernels are compiled by now, and the API may well answer every query itself.
            settings = Settings()
            worker.run(settings, queue, int(concurrency), lazy=settings.inference == "auto")
        case ["kernels"]:
            import pgengine.trainer  # noqa: F401


def main(*arguments: str) -> None:
    try:
        _run(arguments)
    except StartupError as error:
        sys.exit(str(error))
