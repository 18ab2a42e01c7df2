"""Texts as the rollouts, demonstrations and evaluations that the trainer knows."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pgengine.collector import Tally
from pgengine.datasets.prompts import Prompts
from pgengine.errors import Diverged
from pgengine.evaluation import summary
from pgengine.kernels.compile import Ints, Matrix, Matrix64, Vector, Vector64
from pgengine.kernels.experience import COLUMNS, LENGTH, RETURN, Rollout
from pgengine.objective import Objective
from pgengine.results import Evaluation, Sample
from pgengine.seeding import Purpose
from pgengine.state import Stateful
from pgengine.text.actor import AS_IT_IS, TextActor
from pgengine.text.decoding import Written, write
from pgengine.text.rewards import Rewards, Text

_SAMPLES = 4
_LONGEST_SAMPLE = 1000


class Outcome(NamedTuple):
    written: Written
    texts: list[Text]
    scores: Matrix64
    """[text, reward]"""
    returns: Vector64

    @property
    def episodes(self) -> Matrix64:
        episodes = np.zeros((len(self.texts), COLUMNS))
        episodes[:, RETURN], episodes[:, LENGTH] = self.returns, self.written.lengths
        return episodes

    @property
    def kl(self) -> float | None:
        """Per text."""
        steps = self.written.steps
        return float(steps["kl"].sum(dtype=float)) / len(self.texts) if "kl" in steps else None


class Writer(NamedTuple):
    """The task: rows of the dataset in, scored texts out."""

    actor: TextActor
    data: Prompts
    rewards: Rewards

    def play(self, rows: Ints, random: np.random.Generator | None, **options: Any) -> Outcome:
        model, data = self.actor.model, self.data
        prompts = model.encode([data.prompts[row] for row in rows])
        written = write(model, prompts, self.actor.info.sampling, random, **options)
        texts = [
            Text(data.prompts[row], model.decode(prompts[owner], tokens), data.reference(row), model.length(tokens))
            for owner, row, tokens in zip(written.owners, rows[written.owners], written.texts, strict=True)
        ]
        scores = self.rewards(texts)
        if not np.isfinite(scores).all():
            raise Diverged("reward")
        return Outcome(written, texts, scores, scores @ self.rewards.weights)

    def references(self, rows: Ints) -> Written:
        model, prompts = self.actor.model, [self.data.prompts[row] for row in rows]
        texts = model.encode_references(prompts, [self.data.reference(row) or "" for row in rows])
        return Written(model.encode(prompts), np.arange(len(rows)), texts, {})


class _Batches(Stateful):
    """Shuffled passes over the training rows. All luck follows from `batches`, which a stall leaves alone."""

    saved = ("batches", "tally")
    restored_exactly = True

    def __init__(self, writer: Writer, rows: Ints, size: int, seed: int) -> None:
        self._writer, self._rows, self._size, self._seed = writer, rows, size, seed
        self.batches, self.tally, self._shuffled = 0, Tally(), (-1, rows)

    @property
    def steps(self) -> int:
        return self.tally.steps

    def metrics(self) -> dict[str, float]:
        return {}

    def close(self) -> None:
        """There is nothing to release."""

    def _next_rows(self) -> Ints:
        rows = []
        for count in range(self.batches * self._size, (self.batches + 1) * self._size):
            epoch, place = divmod(count, len(self._rows))
            if self._shuffled[0] != epoch:
                random = np.random.default_rng([self._seed, Purpose.ENVIRONMENTS, epoch])
                self._shuffled = epoch, random.permutation(self._rows)
            rows.append(self._shuffled[1][place])
        return np.array(rows)


class ReferenceCollector(_Batches):
    def collect(self, mode: int) -> tuple[Matrix, Matrix]:
        features = self._writer.actor.show(self._writer.references(self._next_rows()))
        self.batches += 1
        self.tally.steps += len(features)
        return features, features[:, :0]


class TextCollector(_Batches):
    """A rollout is one text after another, as if of a single environment. The last token of each gets its reward."""

    saved = ("sums", "texts")

    def __init__(
        self,
        writer: Writer,
        rows: Ints,
        size: int,
        seed: int,
        *,
        copies: int,
        kl_coef: float,
        hidden: bool,
        mixed: bool,
    ) -> None:
        """Each token pays `kl_coef`·log(π/π_ref). A critic needs `hidden` states, and a `mixed` loss references."""
        super().__init__(writer, rows, size, seed)
        self._options = {"copies": copies, "reference": writer.actor.reference, "hidden": hidden}
        self._kl_coef, self._mixed = kl_coef, mixed
        self._names = [f"reward/{name}" for name in writer.rewards.names]
        self._names += ["rollout/ep_rew_mean", "rollout/ep_len_mean", "rollout/kl"]
        self.sums, self.texts = np.zeros(len(self._names)), 0
        """Of the texts since the last `metrics`."""

    def greedy_rewards(self) -> Vector:
        """For the prompts of the next rollout."""
        return self._writer.play(self._next_rows(), None).returns.astype(np.float32)

    def collect(self, mode: int) -> Rollout:
        rows, random = self._next_rows(), np.random.default_rng([self._seed, Purpose.ACTIONS, self.batches])
        outcome = self._writer.play(rows, random, **self._options)
        written, steps, count = outcome.written, outcome.written.steps, len(outcome.texts)
        features = self._writer.actor.show(written, self._writer.references(rows).texts if self._mixed else ())
        rewards, ends, nothing = np.zeros(len(features)), np.zeros(len(features), np.bool_), np.empty((0, 0))
        ends[written.lengths.cumsum() - 1] = True
        rewards[ends] = outcome.returns
        if self._kl_coef:
            rewards -= self._kl_coef * (steps["log_probs"] - steps["reference_log_probs"])
        self.batches, self.texts = self.batches + 1, self.texts + count
        self.tally.steps += len(features)
        self.sums += [*outcome.scores.sum(0), outcome.returns.sum(), len(features), count * (outcome.kl or 0)]
        return Rollout(
            observations=nothing,
            features=features,
            actions=np.concatenate(written.texts, dtype=np.float32)[:, None],
            log_probs=steps["log_probs"],
            rewards=rewards,
            next_observations=nothing,
            terminated=ends,  # also where max_new_tokens ends it: the task has no future beyond that
            truncated=np.zeros_like(ends),
            discounts=np.ones(len(features), np.float32),
            following=nothing,
        )

    def metrics(self) -> dict[str, float]:
        means = dict(zip(self._names, self.sums / self.texts, strict=True))
        self.sums[:], self.texts = 0, 0
        return {name: mean for name, mean in means.items() if name != "rollout/kl" or self._writer.actor.reference}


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
