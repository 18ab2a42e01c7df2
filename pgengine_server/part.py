"""The entry point of the processes that `pgengine serve` starts. Each imports only what it needs."""

import sys

from pgengine_server import children
from pgengine_server.settings import Settings, StartupError


def main(arguments: list[str]) -> None:
    match arguments:
        case ["api", host, port]:
            from pgengine_server import api

            api.run(Settings(), host, int(port))
        case [("training" | "inference") as queue, concurrency]:
            from pgengine_server import worker

            worker.run(Settings(), queue, int(concurrency))
        case ["kernels"]:
            import pgengine.trainer  # noqa: F401


if __name__ == "__main__":
    children.end_with_parent()
    try:
        main(sys.argv[1:])
    except StartupError as error:
        sys.exit(str(error))
