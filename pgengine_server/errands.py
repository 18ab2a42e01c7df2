"""Child processes that run an operator's environment for one task, so that none can hang, crash or bloat the server.

The task and the answers are lines of JSON in nameless files. A pipe would stay open in any process that an environment
forks.
"""

import faulthandler
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any, NamedTuple

import orjson

from pgengine.errors import InvalidInput
from pgengine_server import children


class Errand(NamedTuple):
    process: subprocess.Popen[bytes]
    output: IO[bytes]

    def answers(self) -> list[Any]:
        """Those that the process gave before it finished or died."""
        self.output.seek(0)
        return [orjson.loads(line) for line in self.output if line.endswith(b"\n")]


@contextmanager
def start(
    module: str, task: dict[str, Any], file: Iterable[bytes] = (), env: dict[str, str] | None = None
) -> Iterator[Errand]:
    """Run a module whose `main` is `perform`. It ends with the block, as does whatever it has started."""
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
        given.write(_line(task))
        given.writelines(file)
        given.flush()
        descriptors = given.fileno(), output.fileno()
        process = children.start(module, *descriptors, env=env, pass_fds=descriptors)
        try:
            yield Errand(process, output)
        finally:
            children.kill(process)


def perform(work: Callable[[dict[str, Any], bytes], Iterable[object]], given: str, output: str) -> None:
    """In the child: pass on each answer that `work` gives to the task and the file."""
    faulthandler.enable()
    with os.fdopen(int(given), "rb") as source, os.fdopen(int(output), "wb") as answers:
        source.seek(0)
        for answer in work(orjson.loads(source.readline()), source.read()):
            answers.write(_line(answer))
            answers.flush()
    os._exit(0)  # without waiting for threads that an environment left behind


def refusal(error: InvalidInput) -> dict[str, Any]:
    # An exception's text may hold lone surrogates, which JSON in UTF-8 cannot.
    problems = [replace(each, message=each.message.encode(errors="replace").decode()) for each in error.problems]
    return {"problems": problems}


def _line(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
