"""Asking a user's scorer for rewards."""

import time
from functools import cache
from typing import Annotated

import httpx
import orjson
import tenacity
from pydantic import BaseModel, Field, Strict, ValidationError

from pgengine.errors import InvalidInput, Stalled
from pgengine.text.environment import Scorer
from pgengine_server import outgoing
from pgengine_server.settings import Names

_TEXTS_AT_ONCE = 256
_MOST_BYTES = 2**20


class _Reply(BaseModel):
    scores: list[Annotated[float, Strict(), Field(allow_inf_nan=False)]]


class _Failure(Exception):
    """Its message is shown, so it holds nothing of the URL or the reply."""


def score(
    hosts: Names, reward: Scorer, prompts: list[str], texts: list[str], references: list[str | None]
) -> list[float]:
    attempts = tenacity.Retrying(
        stop=tenacity.stop_after_attempt(reward.retries + 1),
        wait=tenacity.wait_exponential(multiplier=0.5, max=10),
        retry=tenacity.retry_if_exception_type(_Failure),
        reraise=True,
    )
    scores: list[float] = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        rows = slice(start, start + _TEXTS_AT_ONCE)
        body = orjson.dumps({"prompts": prompts[rows], "texts": texts[rows], "references": references[rows]})
        try:
            scores += attempts(_ask, hosts, reward, body, len(texts[rows]))
        except (_Failure, InvalidInput) as error:
            raise Stalled(f"the reward {reward.curve} has no scores: {error}; resume once that is mended") from None
    return scores


@cache
def _client() -> httpx.Client:
    return httpx.Client(verify=httpx.create_ssl_context(), trust_env=False)  # no proxy: only the listed host is called


def _ask(hosts: Names, reward: Scorer, body: bytes, count: int) -> list[float]:
    client, content, deadline = _client(), b"", time.monotonic() + reward.timeout_seconds
    client.timeout = httpx.Timeout(reward.timeout_seconds)
    try:
        with outgoing.post(client, reward.url or "", hosts, body) as response:
            if not response.is_success:
                raise _Failure(f"its scorer answered with status {response.status_code}")
            for chunk in response.iter_raw():
                content += chunk
                if len(content) > _MOST_BYTES or time.monotonic() > deadline:
                    raise _Failure("its scorer's answer was too long or too slow")
        scores = _Reply.model_validate_json(content).scores
    except httpx.HTTPError as error:
        raise _Failure(f"its scorer did not answer ({type(error).__name__})") from None
    except ValidationError:
        raise _Failure('its scorer did not answer {"scores": [...]} with finite numbers') from None
    if len(scores) != count:
        raise _Failure(f"its scorer gave {len(scores)} scores for {count} texts")
    return scores
