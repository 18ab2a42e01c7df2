"""A language model as an algorithm's actor and distribution.

The logits stay in torch. The outputs have a row for each token: its log-probability and its distribution's entropy.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pgengine.distribution import Likelihood
from pgengine.kernels.compile import Ints, Matrix, Vector
from pgengine.progress import tick
from pgengine.state import Stateful
from pgengine.text.decoding import Written, context_of, expectation, normalise, shape, turns
from pgengine.text.info import Sampling, TextPolicyInfo
from pgengine.text.model import LanguageModel, Tokens
from pgengine.text.policy import TextPolicy
from pgengine.text.spec import CriticTuning
from pgengine.text.weights import ModelWeights

AS_IT_IS = Sampling(max_new_tokens=1)
"""The model's own distribution, under which references are scored."""


class TokenDistribution:
    gaussians, log_volume = 0, 0.0

    def likelihood(self, outputs: Matrix, actions: Matrix) -> Likelihood:
        log_probs, entropies = outputs.T
        return Likelihood(outputs, log_probs, entropies, outputs)

    def gradient(self, likelihood: Likelihood, weights: Vector, ent_coef: float = 0.0) -> Matrix:
        return np.column_stack([weights / len(weights), np.full_like(weights, ent_coef / len(weights))])


class _Pass(NamedTuple):
    """Some texts, read in one go."""

    rows: slice
    logits: Tensor
    """The end of the graph. Its storage now holds the log-probabilities."""
    tokens: Tensor
    outputs: Tensor


class TextActor(Stateful):
    """The policy in training. The collector shows it each batch of texts, which rows of features then point into."""

    distribution = TokenDistribution()

    def __init__(self, model: LanguageModel, info: TextPolicyInfo, tuning: CriticTuning) -> None:
        self.model, self.info, self._mle_coef = model, info, tuning.mle_coef
        self.kl_coef, self.critic_learning_rate = tuning.kl_coef, tuning.critic_learning_rate
        self.reference = model.twin() if tuning.kl_coef else None
        self.weights = ModelWeights(model)

    @property
    def policy(self) -> Self:
        return self

    actor = policy

    def frozen(self, step: int) -> TextPolicy:
        return TextPolicy(self.info.model_copy(update={"step": step}), self.model.files, self.weights.copied())

    def show(self, written: Written, references: Sequence[Tokens] = ()) -> Matrix:
        """The features: any hidden state, the share of the room used, the reference's log-probability, the text."""
        self._written, self._references, self._learnt = written, references, False
        lengths, steps = written.lengths, written.steps
        texts = np.arange(len(lengths)).repeat(lengths)
        used = (np.arange(len(texts)) - (lengths.cumsum() - lengths)[texts]) / self.info.sampling.max_new_tokens
        hidden = steps.pop("hidden", np.empty((len(texts), 0)))
        columns = hidden, used, steps.get("reference_log_probs", used), texts
        return np.concatenate([np.reshape(each, (len(texts), -1)) for each in columns], 1, dtype=np.float32)

    def reference_log_probs(self, features: Matrix) -> Vector:
        return features[:, -2]

    def forward(self, features: Matrix) -> Matrix:
        """For whole texts, in their order. It runs the model only if the weights of the gradient can depend on that."""
        self._part = part = _some(self._written, np.unique(features[:, -1]).astype(np.int64))
        self._outputs, self._kept = np.zeros((2, len(features)), np.float32).T, None
        if not part.steps:  # given texts have weight 1, so `backward` fills in the outputs
            return self._outputs
        if not self._learnt:
            self._outputs[:, 0], self._outputs[:, 1] = part.steps["log_probs"], part.steps["entropies"]
        elif len(self._turns(part)) == 1:
            self._kept = list(self._passes(part, self.info.sampling))
            self._outputs[:] = self._kept[0].outputs.cpu().numpy()
        else:  # their graphs do not fit together
            self._outputs[:] = self.score(part, self.info.sampling)
        return self._outputs

    def backward(self, d_outputs: Matrix) -> None:
        part, kept, self._kept, self._learnt = self._part, self._kept, None, True
        sampling = self.info.sampling if part.steps else AS_IT_IS
        self.weights.clear_gradient()
        for each in kept or self._passes(part, sampling):
            self._outputs[each.rows] = each.outputs.cpu().numpy()
            _ascend(each, d_outputs[each.rows] / np.float32(sampling.temperature))
        if self._mle_coef:
            owners = np.unique(part.owners)
            given = Written(part.prompts, owners, [self._references[each] for each in owners], {})
            weight = np.array([self._mle_coef / given.lengths.sum(), 0], np.float32)
            for each in self._passes(given, AS_IT_IS):
                _ascend(each, np.tile(weight, (len(each.tokens), 1)))

    @torch.no_grad()
    def score(self, written: Written, sampling: Sampling) -> Matrix:
        return torch.cat([each.outputs for each in self._passes(written, sampling)]).cpu().numpy()

    def _turns(self, written: Written) -> list[slice]:
        model, lengths = self.model, written.lengths
        prompts = np.array([len(written.prompts[each]) for each in written.owners])
        read = lengths.max() + prompts.max() * (np.diff(written.owners, prepend=-1) != 0)
        # A layer keeps about 20 numbers for each unit of its width, and 2 for each prompt token that a row attends to.
        numbers = lengths * model.vocabulary + (20 * read + 4 * prompts.max()) * model.depth * model.width
        return list(turns(4 * numbers, model.pass_bytes))

    def _passes(self, written: Written, sampling: Sampling) -> Iterator[_Pass]:
        """Teacher forcing. Padding gets no logits, so it can carry no loss."""
        model, start = self.model, 0
        for part in self._turns(written):
            context = context_of(model, written.prompts, written.owners[part])
            tokens, filled = model.padded(written.texts[part])
            logits = context.feed(torch.cat([context.first[:, None], tokens[:, :-1]], 1), filled).logits
            rows, support = slice(start, start := start + len(logits)), written.steps.get("support")
            shaped = shape(logits.detach(), sampling, model.ends, filled.nonzero()[:, 1] < sampling.min_new_tokens)
            # Top-k keeps the tokens that were drawn from: one that has since fallen out would have no probability.
            log_probs = normalise(shaped, None if support is None else torch.tensor(support[rows], device=model.device))
            taken = tokens[filled][:, None]
            entropies = torch.cat(
                [-expectation(each.exp(), each) for each in torch.split(log_probs, _rows_in_cache(model))]
            )
            yield _Pass(rows, logits, taken, torch.stack([log_probs.gather(1, taken)[:, 0], entropies], 1))
            del context, logits, shaped, log_probs  # before the next pass makes its own
            tick()


def _rows_in_cache(model: LanguageModel) -> int:
    return max(1, model.pass_bytes // 1024 // model.vocabulary)


def _some(written: Written, texts: Ints) -> Written:
    rows = np.isin(np.arange(len(written.texts)), texts).repeat(written.lengths)
    steps = {name: values[rows] for name, values in written.steps.items()}
    return Written(written.prompts, written.owners[texts], [written.texts[each] for each in texts], steps)


def _ascend(done: _Pass, d_outputs: Matrix) -> None:
    """Adds the gradient of Σ w·log π(a) + c·H, which at the logits is w·(1ₐ − π) − c·π·(log π + H)."""
    log_probs = done.logits.detach()
    w, c = torch.tensor(d_outputs, device=log_probs.device).chunk(2, 1)
    factors = -w - c * (log_probs + done.outputs[:, 1:]) if d_outputs[:, 1].any() else -w
    done.logits.backward(log_probs.exp_().mul_(factors).scatter_add_(1, done.tokens, w))  # type: ignore[no-untyped-call]
    done.logits.data = done.logits.new_empty(0)  # its caller may hold on to it during the next pass
