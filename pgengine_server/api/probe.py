"""The subprocess in which environments are built, so that none can hang, crash or bloat the API.

It reads {modules, seconds, specs} and writes a line with all environment ids, then a line for each spec.
"""

import faulthandler
import os
import sys
import traceback
import warnings

import orjson

from pgengine.envs import catalogue
from pgengine.errors import InvalidInput


def main() -> None:
    task = orjson.loads(sys.stdin.buffer.read())
    results = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # what an environment prints goes to the log
    faulthandler.enable()
    warnings.simplefilter("ignore")  # listing an old version of an environment is not using it

    def report(result: object) -> None:
        results.write(orjson.dumps(result, option=orjson.OPT_APPEND_NEWLINE))

    for module in task["modules"]:
        # This watchdog needs neither the interpreter nor a living parent, and logs where the code was stuck.
        faulthandler.dump_traceback_later(task["seconds"], exit=True)
        try:
            catalogue.import_modules([module])
        except Exception:
            traceback.print_exc()
    report(catalogue.environment_ids())
    for spec in task["specs"]:
        faulthandler.dump_traceback_later(task["seconds"], exit=True)
        try:
            report({"info": catalogue.describe(catalogue.EnvironmentSpec.model_validate(spec)).model_dump(mode="json")})
        except InvalidInput as error:
            # An exception's text may hold lone surrogates, which JSON in UTF-8 cannot.
            problems = [(p.field, p.message.encode(errors="replace").decode(), p.suggestion) for p in error.problems]
            report({"problems": problems})
    os._exit(0)  # without waiting for threads that an environment left behind


if __name__ == "__main__":
    main()
