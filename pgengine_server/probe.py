"""The errand that builds environments for the API.

Its task is {modules, seconds, specs}. It answers with all environment ids, and then once for each spec.
"""

import faulthandler
import traceback
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

from pgengine.envs import catalogue
from pgengine.errors import InvalidInput
from pgengine_server import errands


def _describe(task: dict[str, Any], _: bytes) -> Iterator[object]:
    warnings.simplefilter("ignore")  # listing an old version of an environment is not using it
    for module in task["modules"]:
        # This watchdog needs neither the interpreter nor a living parent, and logs where the code was stuck.
        faulthandler.dump_traceback_later(task["seconds"], exit=True)
        try:
            catalogue.import_modules([module])
        except Exception:
            traceback.print_exc()
    yield catalogue.environment_ids()
    for spec in task["specs"]:
        faulthandler.dump_traceback_later(task["seconds"], exit=True)
        try:
            yield {"info": catalogue.describe(catalogue.EnvironmentSpec.model_validate(spec)).model_dump(mode="json")}
        except InvalidInput as error:
            yield errands.refusal(error)


main = partial(errands.perform, _describe)
