"""What a language model's file says about it."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from pgengine.errors import InvalidInput
from pgengine.text.environment import FewestTokens, NewTokens, Temperature, TopK
from pgengine.validation import Model

KIND = "language model"
"""Of its archive, whose arrays are `weights.NAME` and, as bytes, the other `files.NAME` of a model's folder."""
ONLY_FOR_TEXT = "that policy is a language model, which only generates text and starts text jobs"


class Sampling(Model):
    """With the model, this is the distribution that texts are drawn from."""

    max_new_tokens: NewTokens
    min_new_tokens: FewestTokens = 0
    temperature: Temperature = 1.0
    top_k: TopK | None = None


class LanguageNetwork(Model):
    name: str | None
    """Of the model that it was tuned from; null for the built-in one."""
    revision: str | None
    """That model's commit on the Hub."""
    fingerprint: str
    """A hash of that model's tokenizer and weights. An adapter is refused on any others."""
    architecture: str
    parameters: PositiveInt
    lora_rank: PositiveInt | None
    """Set if the file holds only an adapter for the named model."""
    lora_alpha: PositiveFloat | None


class TextPolicyInfo(Model):
    type: Literal["text"] = "text"
    algorithm: str
    step: NonNegativeInt = 0
    network: LanguageNetwork
    sampling: Sampling
    """As in training. A query that does not say gets these."""
    deterministic: bool = False
    """Whether a query that does not say gets the greedy text: true if that scored at least as well as sampling."""


def is_text(info: Mapping[str, Any]) -> bool:
    return info.get("type") == "text"


def refuse_text(info: Mapping[str, Any], field: str) -> None:
    if is_text(info):
        raise InvalidInput.of(field, ONLY_FOR_TEXT)
