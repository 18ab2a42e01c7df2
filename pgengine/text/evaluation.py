"""Scores a language model on held-out prompts."""

from collections.abc import Sequence

import numpy as np

from pgengine.errors import Diverged
from pgengine.evaluation import summary
from pgengine.kernels.compile import Ints
from pgengine.objective import Objective
from pgengine.results import Evaluation, Sample
from pgengine.seeding import Purpose
from pgengine.text.actor import AS_IT_IS
from pgengine.text.writer import Outcome, Writer

_SAMPLES = 4
_LONGEST_SAMPLE = 1000


class TextEvaluator:
    """Scores the model in training, of which the policy that it is handed is a copy.

    With no rewards, the score is the references' log-likelihood per token.
    """

    def __init__(self, writer: Writer, selection: Ints, confirmation: Ints, episodes: int) -> None:
        self._writer, self._episodes = writer, episodes
        self._rows = {Purpose.SELECTION: selection[:episodes], Purpose.CONFIRMATION: confirmation[:episodes]}
        self._samples: dict[bool, list[Sample]] = {}

    def evaluate(self, policy: object, deterministic: bool, seed: int, *purpose: int) -> Evaluation:
        writer, rows = self._writer, self._rows[Purpose(purpose[0])]
        random = None if deterministic else np.random.default_rng([seed, *purpose])
        if writer.rewards.names:
            copies = 1 if deterministic else self._episodes // len(rows)
            outcome = writer.play(rows, random, copies=copies, reference=writer.actor.reference)
            means = dict(zip(writer.rewards.names, outcome.scores.mean(0).tolist(), strict=True))
            evaluation = summary(outcome.episodes, Objective(), deterministic)
            evaluation = evaluation.model_copy(update={"kl": outcome.kl, "rewards": means})
            shown: Sequence[int] = range(0, len(outcome.texts), copies)[:_SAMPLES]
        else:
            score = float(writer.actor.score(writer.references(rows), AS_IT_IS)[:, 0].mean(dtype=float))
            if not np.isfinite(score):
                raise Diverged("held-out log-likelihood")
            evaluation = Evaluation(metric="log_likelihood", score=score, episodes=0, deterministic=deterministic)
            outcome = writer.play(rows[:_SAMPLES], random)
            shown = range(len(outcome.texts))
        if purpose[0] == Purpose.SELECTION:
            self._samples[deterministic] = [self._sample(outcome, number, deterministic) for number in shown]
        return evaluation

    def samples(self) -> list[Sample]:
        return self._samples[True] + self._samples[False]

    def close(self) -> None:
        """There is nothing to release."""

    def _sample(self, outcome: Outcome, number: int, deterministic: bool) -> Sample:
        prompt, text, reference, _ = outcome.texts[number]
        return Sample(
            prompt=_shortened(prompt),
            text=_shortened(text),
            reference=reference and _shortened(reference),
            reward=outcome.returns[number] if self._writer.rewards.names else None,
            deterministic=deterministic,
        )


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_SAMPLE else f"{text[:_LONGEST_SAMPLE]}…"
