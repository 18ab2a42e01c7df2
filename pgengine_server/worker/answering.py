"""The queries that an inference worker answers from policies in its own memory. Importing this loads the kernels."""

import base64
import gc
from collections.abc import Mapping
from typing import Any

import jiter
import orjson

from pgengine.errors import InvalidFile, InvalidInput
from pgengine.query import Query, answer
from pgengine.text.query import TextQuery
from pgengine.text.spec import check_allowed, require_extra
from pgengine.validation import validate
from pgengine_server.settings import Settings
from pgengine_server.store import Database
from pgengine_server.store.policy_cache import PolicyCache
from pgengine_server.store.queries import Request


class Answering:
    def __init__(self, db: Database, settings: Settings) -> None:
        self._settings, self._policies = settings, PolicyCache(db, settings.policy_cache_bytes)
        gc.freeze()  # or each full collection walks all of Numba

    def respond(self, request: Request) -> Mapping[str, Any]:
        return {"act": self._act, "generate": self._generate, "export": self._export}[request.operation](request)

    def _act(self, request: Request) -> Mapping[str, Any]:
        return answer(self._policies.load(request.checkpoint_id), validate(Query, jiter.from_json(request.query)))

    def _export(self, request: Request) -> Mapping[str, Any]:
        from pgengine.export.onnx_policy import to_onnx  # so that other queries do without onnx

        model = to_onnx(self._policies.load(request.checkpoint_id), **orjson.loads(request.query))
        return {"model": base64.b64encode(model).decode()}

    def _generate(self, request: Request) -> Mapping[str, Any]:
        # Past this nobody waits for the answer, but other queries wait for the worker.
        seconds = 0.9 * self._settings.inference_timeout_seconds
        require_extra()
        query = validate(TextQuery, jiter.from_json(request.query))
        policy = self._policies.load_text(request.checkpoint_id)
        if policy.info.network.lora_rank:
            check_allowed(policy.info.network.name or "", self._settings.text_models, "policy")
        try:
            generations = policy.answer(query, seconds)
        except InvalidFile as error:  # as when this worker has an older transformers
            raise InvalidInput.of("policy", str(error)) from None
        except TimeoutError:
            raise InvalidInput.of(
                "max_new_tokens", f"takes over {seconds:g} s; ask for fewer tokens or prompts"
            ) from None
        dumped = [each.model_dump() for each in generations]
        shown = {"generations": dumped} if query.prompts else dumped[0]
        return shown | {"deterministic": query.is_greedy(policy.info.deterministic)}
