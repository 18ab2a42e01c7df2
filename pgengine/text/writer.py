"""The text task: rows of the dataset in, scored texts out."""

from typing import Any, NamedTuple

import numpy as np

from pgengine.datasets.prompts import Prompts
from pgengine.errors import Diverged
from pgengine.kernels.compile import Ints, Matrix64, Vector64
from pgengine.kernels.experience import COLUMNS, LENGTH, RETURN
from pgengine.text.actor import TextActor
from pgengine.text.decoding import Written, write
from pgengine.text.rewards import Rewards, Text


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
