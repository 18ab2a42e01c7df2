"""Text from a language model."""

from collections.abc import Mapping
from typing import Any

import jiter

from pgengine.errors import InvalidFile, InvalidInput
from pgengine.text.query import TextQuery
from pgengine.text.spec import check_allowed, require_extra
from pgengine.validation import validate
from pgengine_server.store.queries import Request
from pgengine_server.worker.answering import Answering


def generate(means: Answering, request: Request) -> Mapping[str, Any]:
    # Past this nobody waits for the answer, but other queries wait for the worker.
    seconds = 0.9 * means.settings.inference_timeout_seconds
    require_extra()
    query, policy = validate(TextQuery, jiter.from_json(request.query)), means.policies.load_text(request.checkpoint_id)
    if policy.info.network.lora_rank:
        check_allowed(policy.info.network.name or "", means.settings.text_models, "policy")
    try:
        generations = policy.answer(query, seconds)
    except InvalidFile as error:  # as when this worker has an older transformers
        raise InvalidInput.of("policy", str(error)) from None
    except TimeoutError:
        raise InvalidInput.of("max_new_tokens", f"takes over {seconds:g} s; ask for fewer tokens or prompts") from None
    dumped = [each.model_dump() for each in generations]
    answer = {"generations": dumped} if query.prompts else dumped[0]
    return answer | {"deterministic": query.is_greedy(policy.info.deterministic)}
