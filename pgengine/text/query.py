"""A request for text, and its answer."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, model_validator

from pgengine.text.environment import FewestTokens, NewTokens, Temperature, TopK
from pgengine.text.info import Sampling
from pgengine.validation import Model, Seed

_Prompt = Annotated[str, Field(max_length=100_000)]


class TextQuery(Model):
    """One `prompt`, or `prompts`. What is left out is as in training."""

    prompt: _Prompt | None = None
    prompts: list[_Prompt] | None = Field(default=None, min_length=1, max_length=64)
    max_new_tokens: NewTokens | None = None
    min_new_tokens: FewestTokens | None = None
    temperature: Temperature | None = None
    top_k: TopK | None = None
    deterministic: StrictBool | None = None
    """True for the greedy text. By default false given a temperature or top_k, else the mode that scored better."""
    seed: Seed | None = None
    """Makes sampled texts repeatable."""

    @model_validator(mode="after")
    def _one_or_many(self) -> Self:
        if (self.prompt is None) == (self.prompts is None):
            raise ValueError("give either prompt or prompts")
        if self.min_new_tokens and self.max_new_tokens and self.min_new_tokens > self.max_new_tokens:
            raise ValueError("min_new_tokens cannot be above max_new_tokens")
        return self

    def sampling(self, usual: Sampling) -> Sampling:
        given = self.model_dump(include=set(Sampling.model_fields), exclude_none=True)
        longest = max(usual.max_new_tokens, self.min_new_tokens or 0)
        return usual.model_copy(update={"max_new_tokens": longest} | given)

    def is_greedy(self, usual: bool) -> bool:
        if self.deterministic is None:
            return usual and not (self.temperature or self.top_k)
        return self.deterministic


class Generation(Model):
    text: str
    """Without the prompt."""
    tokens: list[str]
    """Each decoded alone, the one that ended the text included."""
    token_ids: list[int]
    log_probs: list[float]
    """Of each token, in the distribution after temperature, top_k and min_new_tokens."""
    finish_reason: Literal["end", "length"]
