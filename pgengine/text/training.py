"""Builds the trainer of a text job."""

from collections.abc import Collection

import torch

from pgengine import archive
from pgengine.algorithms import ALGORITHMS
from pgengine.datasets.prompts import Prompts
from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Ints
from pgengine.networks.on_torch import TorchBackend
from pgengine.progress import tick
from pgengine.request import check_memory
from pgengine.run import Report
from pgengine.sources import Source, cores_for
from pgengine.spaces import Box, Discrete
from pgengine.task import Task
from pgengine.text import loading
from pgengine.text.actor import TextActor
from pgengine.text.collectors import ReferenceCollector, TextCollector
from pgengine.text.environment import BuiltIn, Score
from pgengine.text.evaluation import TextEvaluator
from pgengine.text.info import LanguageNetwork, Sampling, TextPolicyInfo
from pgengine.text.model import LanguageModel
from pgengine.text.policy import TextPolicy
from pgengine.text.rewards import Rewards
from pgengine.text.spec import BYTES_PER_TRAINED_WEIGHT, TextSpec, check_models
from pgengine.text.writer import Writer
from pgengine.trainer import Trainer

_ROWS_AT_ONCE = 1024


class _TextTrainer(Trainer):
    threads: int

    def advance(self, seconds: float = 0.2) -> Report:
        usual = torch.get_num_threads()  # on which the bits of this process's next job may depend
        torch.set_num_threads(self.threads)
        try:
            return super().advance(seconds)
        finally:
            torch.set_num_threads(usual)


def start(
    spec: TextSpec,
    state: bytes | None,
    policy: TextPolicy | None,
    data: Prompts,
    score: Score | None,
    models: Collection[str] | None,
    memory: int | None,
) -> Trainer:
    environment, hp, tuning, kind = spec.environment, spec.of_the_algorithm, spec.tuning, ALGORITHMS[spec.algorithm]
    check_models(environment, policy.info if policy else None, models)  # the list may have changed since submission
    TorchBackend(hp.device)  # refuses a missing GPU
    training, *held_out = data.split(environment.held_out)
    origin = archive.peek(state).get("origin") if state else None
    model = _model(spec, policy, data, training, LanguageNetwork.model_validate(origin) if origin else None)
    if memory and hp.device == "cpu":
        trained = sum(each.numel() for each in model.module.parameters() if each.requires_grad)
        needs = 4 * (model.network.parameters - trained) + BYTES_PER_TRAINED_WEIGHT * trained
        check_memory({"environment.model": needs}, memory)
    model.module.to(hp.device)
    _check_lengths(model, data, environment.max_new_tokens, kind.imitates or tuning.mle_coef > 0)

    sampling = Sampling.model_validate(
        {name: (dict(environment) | dict(tuning))[name] for name in Sampling.model_fields}
    )
    actor = TextActor(model, TextPolicyInfo(algorithm=kind.id, network=model.network, sampling=sampling), tuning)
    # What a critic sees: the model's last hidden state, and how much of the room for tokens is used.
    seen = Box(shape=(model.width + 1,), dtype="float32", low=None, high=None)
    algorithm = kind(
        hp, Task(None, seen, Discrete(n=model.vocabulary), sampling.max_new_tokens, language=actor), spec.seed
    )
    writer = Writer(actor, data, Rewards(environment, score, model.device))
    collector: ReferenceCollector | TextCollector
    if kind.imitates:
        collector = ReferenceCollector(writer, training, hp.batch_size, spec.seed)
    else:
        collector = TextCollector(
            *(writer, training, hp.n_envs, spec.seed),
            copies=getattr(hp, "group_size", 1),
            kl_coef=0 if kind.kl_in_loss else tuning.kl_coef,
            hidden="critic" in algorithm.architectures,
            mixed=tuning.mle_coef > 0,
        )
    evaluator = TextEvaluator(writer, held_out[0], held_out[1], spec.n_eval_episodes)
    warm = not isinstance(environment.model, BuiltIn)
    trainer = _TextTrainer(spec, state, Source(algorithm, collector, evaluator, warm, samples=evaluator.samples))
    trainer.origin = model.network.model_dump(mode="json")
    trainer.threads = min(cores_for(hp.cores), cores_for(None))
    return trainer


def _model(
    spec: TextSpec, policy: TextPolicy | None, data: Prompts, training: Ints, pinned: LanguageNetwork | None
) -> LanguageModel:
    named, tuning = spec.environment.model, spec.tuning
    if policy:
        return policy.build("init_from")
    if isinstance(named, BuiltIn):
        texts = (text for row in training for text in (data.prompts[row], data.reference(row) or ""))
        model = loading.built_in(named, texts, spec.seed)
        if pinned and pinned.fingerprint != model.network.fingerprint:
            raise InvalidInput.of("environment.model", "this release learns another tokenizer; use init_from instead")
        return model
    assert named
    model = loading.pretrained(named, pinned, "environment.model")
    if tuning.lora_rank and tuning.lora_alpha:
        return loading.with_adapter(model, tuning.lora_rank, tuning.lora_alpha, spec.seed)
    return model


def _check_lengths(model: LanguageModel, data: Prompts, new_tokens: int, with_references: bool) -> None:
    """Nothing is cut short unasked, and no row ends the job hours in."""
    for start in range(0, len(data.prompts), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        prompts, lengths = data.prompts[rows], [new_tokens] * _ROWS_AT_ONCE
        if with_references and data.references:
            lengths = [max(new_tokens, len(each)) for each in model.encode_references(prompts, data.references[rows])]
        for line, prompt, length in zip(data.lines[rows], model.encode(prompts), lengths, strict=False):
            if reason := model.misfit(len(prompt), length):
                raise InvalidInput.of("dataset", f"line {line}: {reason}")
        tick()
