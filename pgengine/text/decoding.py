"""Writing texts a token at a time. Every log-probability is that of the distribution that was drawn from."""

import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pgengine.errors import Diverged
from pgengine.kernels.compile import Ints
from pgengine.progress import tick
from pgengine.text.info import Sampling
from pgengine.text.layers import make_room
from pgengine.text.model import Context, LanguageModel, Tokens

_NEVER = -1e9  # a logit whose probability is 0. Were it infinite, 0·log 0 would be NaN.


class Written(NamedTuple):
    """Texts, each for one of the prompts. `steps` has a row for each token, one text's after another's."""

    prompts: Sequence[Tokens]
    owners: Ints
    """Each text's prompt."""
    texts: Sequence[Tokens]
    steps: dict[str, NDArray[Any]]
    """log_probs and entropies; with top-k, the support; with a reference, reference_log_probs and kl; and hidden."""

    @property
    def lengths(self) -> Ints:
        return np.array([len(text) for text in self.texts])


def shape(logits: Tensor, sampling: Sampling, ends: Tokens, too_early: Tensor | slice) -> Tensor:
    """Applies the temperature, and forbids the rows that are `too_early` to end. In place."""
    if sampling.temperature != 1:
        logits /= sampling.temperature
    for end in ends if sampling.min_new_tokens else ():
        logits[too_early, end] = _NEVER
    return logits


def normalise(logits: Tensor, support: Tensor | None = None) -> Tensor:
    """To log-probabilities, in place. Tokens outside each row's `support` get none."""
    if support is not None:
        kept = logits.gather(1, support)
        logits.fill_(_NEVER).scatter_(1, support, kept)
    return torch.log_softmax(logits, 1, out=logits)


def expectation(probabilities: Tensor, values: Tensor) -> Tensor:
    """Row by row, with no array of the products."""
    return torch.einsum("ij,ij->i", probabilities, values)


def turns(costs: Ints, budget: int) -> Iterator[slice]:
    """Runs of about equal cost, each about within the budget, or else of one item."""
    total = np.cumsum(costs)
    count = -(-int(total[-1]) // budget)
    numbers = (total - costs / 2) * count // total[-1]
    starts = [0, *(np.diff(numbers).nonzero()[0] + 1).tolist(), len(costs)]
    return map(slice, starts, starts[1:])


def context_of(model: LanguageModel, prompts: Sequence[Tokens], owners: Ints) -> Context:
    distinct, places = np.unique(owners, return_inverse=True)
    return Context(model, [prompts[each] for each in distinct], places)


@torch.no_grad()
def write(
    model: LanguageModel,
    prompts: Sequence[Tokens],
    sampling: Sampling,
    random: np.random.Generator | None,
    *,
    copies: int = 1,
    reference: LanguageModel | None = None,
    hidden: bool = False,
    deadline: float = math.inf,
) -> Written:
    """`copies` texts for each prompt; greedy ones without `random`. TimeoutError past the monotonic `deadline`."""
    owners, models = np.arange(len(prompts)).repeat(copies), [model, reference] if reference else [model]
    draws = random.random((len(owners), sampling.max_new_tokens), np.float32) if random else None
    positions = max(map(len, prompts)) + sampling.max_new_tokens
    cost = len(models) * 8 * (model.vocabulary + positions * model.depth * model.width)
    found: list[dict[str, Tensor]] = []
    for part in turns(np.full(len(owners), cost), 2 * model.pass_bytes):
        contexts = [context_of(each, prompts, owners[part]) for each in models]
        rows = torch.arange(part.start, part.stop, device=model.device)
        luck = None if draws is None else torch.tensor(draws[part], device=model.device)
        for step in _steps(contexts, rows, luck, sampling, hidden):
            found.append(step)
            tick()
            if time.monotonic() > deadline:
                raise TimeoutError
    steps = {name: torch.cat([step[name] for step in found]).cpu().numpy() for name in found[0]}
    rows_of_steps = steps.pop("rows")
    order = rows_of_steps.argsort(kind="stable")
    steps = {name: values[order] for name, values in steps.items()}
    if not np.isfinite(steps["entropies"]).all():
        raise Diverged("model's output")
    texts = np.split(steps.pop("tokens"), np.bincount(rows_of_steps).cumsum()[:-1])
    return Written(prompts, owners, [text.tolist() for text in texts], steps)


def _steps(
    contexts: list[Context], rows: Tensor, luck: Tensor | None, sampling: Sampling, hidden: bool
) -> Iterator[dict[str, Tensor]]:
    """A reference reads along, which gives the exact KL with no logits kept. Rows that have ended are dropped."""
    model, tokens = contexts[0].model, contexts[0].first[:, None]
    ends = torch.tensor(model.ends, dtype=torch.int64, device=model.device)
    for position in range(sampling.max_new_tokens):
        readings, step = [context.feed(tokens) for context in contexts], {"rows": rows}
        too_early = slice(None if position < sampling.min_new_tokens else 0)
        logits, *others = (shape(each.logits, sampling, model.ends, too_early) for each in readings)
        if sampling.top_k:
            step["support"] = logits.topk(min(sampling.top_k, model.vocabulary)).indices
        log_probs = normalise(logits, step.get("support"))
        probabilities = log_probs.exp()
        tokens = log_probs.argmax(1, keepdim=True) if luck is None else _draw(probabilities, luck[:, position, None])
        step |= {"tokens": tokens[:, 0], "log_probs": log_probs.gather(1, tokens)[:, 0]}
        step["entropies"] = -expectation(probabilities, log_probs)
        for theirs in map(normalise, others):  # all its tokens stay possible, or the KL could be infinite
            step["reference_log_probs"] = theirs.gather(1, tokens)[:, 0]
            step["kl"] = -expectation(probabilities, theirs.sub_(log_probs)).clamp(max=0)  # but for rounding
        if hidden:
            step["hidden"] = torch.nn.functional.layer_norm(readings[0].hidden, (model.width,))
        yield step

        going = (~torch.isin(tokens[:, 0], ends)).nonzero()[:, 0]
        if not len(going):
            return
        for context in contexts:
            if not position:
                make_room(context.cache)
            if len(going) < len(rows):
                context.keep(going)
        rows, tokens, luck = rows[going], tokens[going], None if luck is None else luck[going]


def _draw(probabilities: Tensor, uniforms: Tensor) -> Tensor:
    """By the inverse of the distribution function: one random number a row, where `multinomial` takes one a token."""
    cumulative = probabilities.cumsum(1)
    places = torch.searchsorted(cumulative, (1 - uniforms) * cumulative[:, -1:])
    return places.clamp_(max=cumulative.shape[1] - 1)  # only NaN lands outside
