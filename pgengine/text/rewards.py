"""Scoring finished texts."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import torch
import transformers

from pgengine.errors import InvalidInput, Stalled
from pgengine.kernels.compile import Matrix64
from pgengine.progress import tick, ticking
from pgengine.text import loading
from pgengine.text.environment import Classifier, Length, Pattern, Reward, Rouge, Score, Scorer, TextEnvironment
from pgengine.text.layers import quicken
from pgengine.text.model import continuation
from pgengine.validation import nearest

_CLASSIFIED_AT_ONCE = 32


class Text(NamedTuple):
    prompt: str
    text: str
    reference: str | None
    length: int
    """In tokens, without its end."""


_Measure = Callable[[Sequence[Text]], Sequence[float]]


class Rewards:
    def __init__(self, environment: TextEnvironment, score: Score | None, device: torch.device) -> None:
        self.names = [reward.curve for reward in environment.rewards]
        self.weights = np.array([reward.weight for reward in environment.rewards])
        self._measures: list[_Measure] = []
        for number, reward in enumerate(environment.rewards):
            field = f"environment.rewards.{number}"
            if isinstance(reward, Classifier):
                self._measures.append(_classifier(reward, field, device))
            elif not isinstance(reward, Scorer):
                self._measures.append(partial(_one_by_one, _formula(reward, environment.max_new_tokens)))
            elif score:
                self._measures.append(partial(_scored, score, reward))
            else:
                raise InvalidInput.of(field, "without a server, pass a function as `scorer`")

    def __call__(self, texts: Sequence[Text]) -> Matrix64:
        """[text, reward], before the weights."""
        return np.array([measure(texts) for measure in self._measures], float).reshape(-1, len(texts)).T


def _one_by_one(formula: Callable[[Text], float], texts: Sequence[Text]) -> list[float]:
    return list(map(formula, texts))


def _formula(reward: Reward, longest: int) -> Callable[[Text], float]:
    if isinstance(reward, Pattern):
        pattern = reward.compiled()
        return lambda each: pattern.search(each.text) is not None
    if isinstance(reward, Length):
        target = reward.target
        return lambda each: (each.length if target is None else -abs(each.length - target)) / longest
    if isinstance(reward, Rouge):
        from rouge_score.rouge_scorer import RougeScorer

        # Its own tokenizer drops every letter outside ASCII.
        words = SimpleNamespace(tokenize=lambda text: re.findall(r"[^\W_]+", text.casefold()))
        rouge, variant = RougeScorer([reward.variant], tokenizer=words), reward.variant
        return lambda each: rouge.score(each.reference, each.text)[variant].fmeasure
    if reward.type == "exact_match":
        return lambda each: each.text.strip() == (each.reference or "").strip()
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF

    metric = BLEU(effective_order=True) if reward.type == "bleu" else CHRF()
    return lambda each: metric.sentence_score(each.text, [each.reference or ""]).score / 100


def _scored(score: Score, reward: Scorer, texts: Sequence[Text]) -> list[float]:
    prompts, written, references, _ = map(list, zip(*texts, strict=True))
    with ticking():  # it has timeouts of its own
        scores = np.asarray(score(reward, prompts, written, references), float)
    if scores.shape != (len(texts),) or not (abs(scores) < 1e30).all():
        raise Stalled(f"the reward {reward.curve} did not give one finite score for each of {len(texts)} texts")
    return list(scores)


def _classifier(reward: Classifier, field: str, device: torch.device) -> _Measure:
    with loading.opening(reward.model, f"{field}.model") as options:
        module = loading.weights_from(transformers.AutoModelForSequenceClassification, reward.model, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(reward.model, truncation_side="left", **options)
    quicken(module.to(device).eval())
    config = module.config
    labels = {label: number for number, label in config.id2label.items()}
    if reward.label not in labels and (reward.label or len(labels) > 1):
        message = f"choose from {', '.join(labels)}"
        raise InvalidInput.of(f"{field}.label", message, nearest(reward.label or "", labels))
    longest = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", 512))
    size = _CLASSIFIED_AT_ONCE if None not in (tokenizer.pad_token, config.pad_token_id) else 1

    @torch.no_grad()
    def measure(texts: Sequence[Text]) -> list[float]:
        read = [each.prompt + continuation(*each[:2]) if reward.with_prompt else each.text for each in texts]
        scores: list[float] = []
        for start in range(0, len(read), size):
            # Some tokenizers give no token at all for an empty text.
            batch = [text or " " for text in read[start : start + size]]
            inputs = tokenizer(batch, padding=size > 1, truncation=True, max_length=longest, return_tensors="pt")
            logits = module(**inputs.to(device)).logits
            if config.problem_type == "multi_label_classification":
                logits = logits.sigmoid()
            elif len(labels) > 1:
                logits = logits.softmax(1)
            scores += logits[:, labels.get(reward.label, 0)].tolist()
            tick()
        return scores

    return measure
