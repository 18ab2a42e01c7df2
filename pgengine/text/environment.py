"""A text task as a request describes it: the model, how long it may write, and what its texts are paid for."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Discriminator, Field, StrictBool, Tag, field_validator, model_validator

from pgengine.validation import Model, real, whole

MOST_TOKENS = 4096
"""Of a prompt with its text, whatever the model would allow."""
ModelName = Annotated[str, Field(min_length=1, max_length=1000)]
NewTokens = Annotated[int, whole(1, MOST_TOKENS // 2)]
FewestTokens = Annotated[int, whole(0, MOST_TOKENS // 2)]
Temperature = Annotated[float, real(ge=0.01, le=100)]
TopK = Annotated[int, whole(1, 1000)]


class _Reward(Model):
    needs_reference: ClassVar[bool] = False
    type: str
    weight: Annotated[float, real(ge=-1e6, le=1e6)] = 1.0
    name: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_-]{1,40}$")
    """Of its curve, `reward/NAME`; by default its type."""

    @property
    def curve(self) -> str:
        return self.name or self.type


class Overlap(_Reward):
    """Sentence BLEU or chrF against the reference, from 0 to 1; or 1 for the reference itself, outer spaces aside."""

    needs_reference = True
    type: Literal["bleu", "chrf", "exact_match"]


class Rouge(_Reward):
    """ROUGE's F-measure against the reference, from 0 to 1."""

    needs_reference = True
    type: Literal["rouge"]
    variant: Literal["rouge1", "rouge2", "rougeL"] = "rougeL"


class Pattern(_Reward):
    """1 if the pattern is found in the text, else 0."""

    type: Literal["pattern"]
    pattern: str = Field(min_length=1, max_length=1000)
    """In RE2's syntax, which matches in linear time."""

    def compiled(self) -> Any:
        import re2

        options = re2.Options()
        options.log_errors, options.max_mem = False, 2**20
        try:
            return re2.compile(self.pattern, options)
        except re2.error as error:
            raise ValueError(f"not a valid RE2 pattern: {error.args[0].decode(errors='replace')}") from None


class Length(_Reward):
    """The text's tokens as a share of `max_new_tokens`; with a target, minus their distance from it, as that share."""

    type: Literal["length"]
    target: FewestTokens | None = None


class Classifier(_Reward):
    """The probability that a sequence classifier gives to a label. A model with one output gives that output."""

    type: Literal["classifier"]
    model: ModelName
    label: str | None = Field(default=None, max_length=200)
    """Required, unless the model has only one."""
    with_prompt: StrictBool = False
    """Whether it reads the prompt before the text."""


class Scorer(_Reward):
    """Your own score. While the scorer fails, the job pauses."""

    type: Literal["scorer"]
    url: str | None = Field(default=None, max_length=2000)
    """Is posted `{prompts, texts, references}`, and answers `{scores}`. The library takes a function instead."""
    timeout_seconds: Annotated[float, real(gt=0, le=120)] = 30
    retries: Annotated[int, whole(0, 10)] = 3


Score = Callable[[Scorer, list[str], list[str], list[str | None]], Sequence[float]]
"""Asks a scorer about prompts, their texts and their references. It raises Stalled if it gets no answer."""

_REWARDS = {
    **dict.fromkeys(("bleu", "chrf", "exact_match"), Overlap),
    "rouge": Rouge,
    "pattern": Pattern,
    "length": Length,
    "classifier": Classifier,
    "scorer": Scorer,
}


def _reward_class(value: object) -> str | None:
    kind = value.get("type") if isinstance(value, dict) else getattr(value, "type", None)
    return f"<{_REWARDS[kind].__name__}>" if isinstance(kind, str) and kind in _REWARDS else None


Reward = Annotated[
    Annotated[Overlap, Tag("<Overlap>")]
    | Annotated[Rouge, Tag("<Rouge>")]
    | Annotated[Pattern, Tag("<Pattern>")]
    | Annotated[Length, Tag("<Length>")]
    | Annotated[Classifier, Tag("<Classifier>")]
    | Annotated[Scorer, Tag("<Scorer>")],
    Discriminator(
        _reward_class, custom_error_type="type", custom_error_message=f"its type must be one of {', '.join(_REWARDS)}"
    ),
]


class BuiltIn(Model):
    """A small GPT-2 with random weights, and a tokenizer that is learnt from the dataset."""

    layers: Annotated[int, whole(1, 48)] = 2
    width: Annotated[int, whole(4, 4096)] = 128
    heads: Annotated[int, whole(1, 64)] = 4
    vocabulary: Annotated[int, whole(258, 100_000)] = 1024
    """The most tokens. The least gives one for each byte."""
    positions: Annotated[int, whole(2, MOST_TOKENS)] = 512
    """The most tokens of a prompt with its text."""

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError("width must be a multiple of heads")
        return self

    @property
    def parameters(self) -> int:
        return self.width * (12 * self.width * self.layers + self.vocabulary + self.positions)


AnyModel = Annotated[
    Annotated[ModelName, Tag("<name>")] | Annotated[BuiltIn, Tag("<built in>")],
    Discriminator(lambda value: "<built in>" if isinstance(value, dict | BuiltIn) else "<name>"),
]


class TextEnvironment(Model):
    """A language model writes a text for each of the dataset's prompts. A step is a token."""

    type: Literal["text"] = "text"
    model: AnyModel | None = None
    """A name or folder that the operator allows, or the built-in model's sizes. By default `init_from`'s model, else
    the built-in one."""
    rewards: tuple[Reward, ...] = Field(default=(), max_length=16)
    """Weighted and summed. Required, except by mle, which only evaluates with them."""
    max_new_tokens: NewTokens = 32
    min_new_tokens: FewestTokens = 0
    """A text cannot end before it has this many."""
    held_out: Annotated[float, real(ge=0, le=0.9)] = 0.1
    """The share of the prompts that is kept for evaluation, the same ones in every job. With 0, the training prompts
    are used."""

    @field_validator("rewards")
    @classmethod
    def _own_curves(cls, rewards: tuple[Reward, ...]) -> tuple[Reward, ...]:
        if len({reward.curve for reward in rewards}) < len(rewards):
            raise ValueError("two would have the same curve; give each its own name")
        return rewards
