"""From a request for a text job to its spec. The model is not loaded, so what depends on it is checked at the start."""

import copy
import importlib.util
from collections.abc import Collection
from typing import Annotated, Any, Literal, cast

from pydantic import Field, create_model

from pgengine.algorithms import ALGORITHMS
from pgengine.algorithms.hyperparameters import Coefficient, Positive
from pgengine.datasets.prompts import Prompts
from pgengine.errors import InvalidInput
from pgengine.request import check_memory
from pgengine.resolving import complete, settle
from pgengine.spec import Training, TrainRequest
from pgengine.text.environment import BuiltIn, Classifier, Pattern, Temperature, TextEnvironment, TopK
from pgengine.text.info import TextPolicyInfo
from pgengine.validation import SOURCELESS, Model, nearest, validate, whole

BYTES_PER_TRAINED_WEIGHT = 24
"""With its gradient, two moments, the reference's copy and a checkpoint's."""
_PACKAGES = ("torch", "transformers", "peft", "sacrebleu", "rouge_score", "re2")


class Tuning(Model):
    lora_rank: Annotated[int, whole(1, 1024)] | None = None
    """Train only LoRA adapters of this rank, on every linear layer but the last; null to train the whole model."""
    lora_alpha: Positive | None = None
    """An adapter's output is scaled by this over its rank; by default twice the rank."""


class RewardTuning(Tuning):
    kl_coef: Coefficient = 0.05
    """β, the weight of the KL from the starting model. With 0 that model is not run, and no KL is reported."""
    mle_coef: Coefficient = 0.0
    """The weight of the references' log-likelihood per token, which is added to the objective."""
    temperature: Temperature = 1.0
    """What the logits are divided by."""
    top_k: TopK | None = None
    """Draw only from this many of the likeliest tokens; null for all."""


class CriticTuning(RewardTuning):
    critic_learning_rate: Positive = 1e-3
    """The step size of the critic, a small network that reads the model's last hidden state."""


_SHARED: dict[str, Any] = {"learning_rate": 1e-5, "optimizer": "adam", "max_grad_norm": 1.0, "ent_coef": 0.0}
_SHARED |= {"cores": None, "device": "cpu"}
_PPO = {"n_envs": 64, "batch_size": 32, "n_epochs": 2, "clip_range": 0.2, "target_kl": None, "gae_lambda": 1.0}
# Those of each algorithm's hyperparameters that apply to text, with their defaults there.
_DEFAULTS: dict[str, tuple[type[Tuning], dict[str, Any]]] = {
    "mle": (Tuning, {"learning_rate": 5e-5, "batch_size": 32}),
    "reinforce": (RewardTuning, {"n_envs": 32, "baseline": "mean", "normalize_advantage": False}),
    "ppo": (CriticTuning, _PPO | {"normalize_advantage": True}),
    "rloo": (RewardTuning, {"n_envs": 8, "group_size": 4}),
    "grpo": (RewardTuning, {"n_envs": 8, "group_size": 4, "n_epochs": 1, "clip_range": 0.2}),
}
_FIXED = {"gamma": 1.0, "norm_reward": False, "norm_obs": False, "net_arch": (64,), "n_steps": 1}
_MEANINGS = {
    "learning_rate": "The optimiser's step size. If left out, 10 times this with LoRA and 40 for the built-in model.",
    "n_envs": "Prompts per update.",
    "batch_size": "Texts per gradient step.",
    "cores": "Threads; by default, one for each core of the worker.",
    "device": "Where the models run.",
}


def _hyperparameters(name: str) -> type[Tuning]:
    algorithm, (base, defaults), fields = ALGORITHMS[name], _DEFAULTS[name], dict[str, Any]()
    for key, default in (_SHARED | defaults).items():
        field = copy.copy(algorithm.Hyperparameters.model_fields[key])
        field.default, field.description = default, _MEANINGS.get(key, field.description)
        fields[key] = field.annotation, field
    return create_model(f"{algorithm.__name__}TextHyperparameters", __base__=base, __cls_kwargs__=SOURCELESS, **fields)


HYPERPARAMETERS = {name: _hyperparameters(name) for name in _DEFAULTS}
REQUESTS: dict[str, type[TrainRequest]] = {
    name: create_model(
        f"{ALGORITHMS[name].__name__}TextRequest",
        __base__=TrainRequest,
        __cls_kwargs__=SOURCELESS,
        environment=(TextEnvironment, ...),
        algorithm=(cast(Any, Literal)[name], ...),
        hyperparameters=(model, Field(default_factory=model)),
        n_eval_episodes=(Annotated[int, whole(1, 10_000)], 100),
    )
    for name, model in HYPERPARAMETERS.items()
}


class TextSpec(Training):
    environment: TextEnvironment
    observation_space: None = None
    action_space: None = None

    @property
    def tuning(self) -> CriticTuning:
        """What concerns the model. To imitate is to have no penalty."""
        given = {name: value for name, value in self.hyperparameters.items() if name in CriticTuning.model_fields}
        return CriticTuning.model_validate({"kl_coef": 0} | given)

    @property
    def of_the_algorithm(self) -> Any:
        model = ALGORITHMS[self.algorithm].Hyperparameters
        given = _FIXED | self.hyperparameters
        return model.model_validate({name: value for name, value in given.items() if name in model.model_fields})


def is_installed() -> bool:
    return all(map(importlib.util.find_spec, _PACKAGES))


def require_extra() -> None:
    if not is_installed():
        raise InvalidInput.of("", "text needs pgengine's 'text' extra, which is not installed")


def parse_request(data: Any) -> TrainRequest:
    name = data.get("algorithm")
    if not (isinstance(name, str) and name in REQUESTS):
        raise InvalidInput.of("algorithm", f"for text, choose from {', '.join(REQUESTS)}", nearest(str(name), REQUESTS))
    request = validate(REQUESTS[name], data)
    if request.dataset is None:
        raise InvalidInput.of("dataset", "required: the prompts")
    if "eval_max_steps" in request.model_fields_set:
        raise InvalidInput.of("eval_max_steps", "texts are cut off by environment.max_new_tokens; leave it out")
    return request


def check_allowed(model: str, allowed: Collection[str] | None, field: str) -> None:
    """`allowed` is None in the library, whose user is the operator."""
    if allowed is not None and model not in allowed:
        message = f"{model[:200]} is not one of the models in PGENGINE_TEXT_MODELS"
        raise InvalidInput.of(field, message, nearest(model, allowed))


def check_models(environment: TextEnvironment, start: TextPolicyInfo | None, allowed: Collection[str] | None) -> None:
    if start and start.network.lora_rank:
        check_allowed(start.network.name or "", allowed, "init_from")
    elif not start and isinstance(environment.model, str):
        check_allowed(environment.model, allowed, "environment.model")
    for number, reward in enumerate(environment.rewards):
        if isinstance(reward, Classifier):
            check_allowed(reward.model, allowed, f"environment.rewards.{number}.model")


def resolve(
    request: TrainRequest, prompts: Prompts, start: TextPolicyInfo | None, models: Collection[str] | None, memory: int
) -> TextSpec:
    environment, total_steps = request.environment, request.total_steps or 100_000
    assert isinstance(environment, TextEnvironment)
    require_extra()
    if start and environment.model not in (None, start.network.name):
        raise InvalidInput.of("environment.model", "differs from that of the policy in init_from; leave it out")
    check_models(environment, start, models)
    model = start.network.name if start else environment.model or BuiltIn()

    kind = HYPERPARAMETERS[request.algorithm]
    adapter = _adapter(cast(Tuning, request.hyperparameters), model, start)
    rate = kind.model_fields["learning_rate"].default * (10 if adapter else 1 if isinstance(model, str) else 40)
    hp = complete(kind, {"learning_rate": round(rate, 12)}, request.hyperparameters, total_steps)
    spec = TextSpec(
        environment=environment.model_copy(update={"model": model}),
        **dict(settle(request, hp.model_copy(update=adapter), total_steps)),
    )
    _check_task(spec, prompts)
    _check_memory(spec, start, memory)
    return spec


def _adapter(given: Tuning, model: str | BuiltIn | None, start: TextPolicyInfo | None) -> dict[str, Any]:
    if start:
        theirs = {name: getattr(start.network, name) for name in Tuning.model_fields}
        for name in theirs.keys() & given.model_fields_set:
            if getattr(given, name) != theirs[name]:
                raise InvalidInput.of(f"hyperparameters.{name}", "differs from that of the policy in init_from")
        return theirs if start.network.lora_rank else {}
    if not given.lora_rank:
        if given.lora_alpha:
            raise InvalidInput.of("hyperparameters.lora_alpha", "needs lora_rank")
        return {}
    if not isinstance(model, str):
        raise InvalidInput.of("hyperparameters.lora_rank", "the built-in model has random weights; train all of it")
    return {"lora_alpha": given.lora_alpha or 2.0 * given.lora_rank}


def _check_task(spec: TextSpec, prompts: Prompts) -> None:
    environment, imitates = spec.environment, ALGORITHMS[spec.algorithm].imitates
    if not (imitates or environment.rewards):
        raise InvalidInput.of("environment.rewards", f"required: {spec.algorithm} learns from rewards")
    if environment.min_new_tokens > environment.max_new_tokens:
        raise InvalidInput.of("environment.min_new_tokens", "cannot be above max_new_tokens")
    readers = [f"the reward {reward.curve}" for reward in environment.rewards if reward.needs_reference]
    readers += ["mle"] * imitates + ["mle_coef"] * (spec.tuning.mle_coef > 0)
    if readers and prompts.references is None:
        raise InvalidInput.of("dataset", f"has no references, which {readers[0]} needs")
    if environment.held_out and len(set(prompts.prompts)) < 3:
        raise InvalidInput.of("dataset", "needs 3 different prompts to hold any out; or set environment.held_out to 0")
    for number, reward in enumerate(environment.rewards):
        if isinstance(reward, Pattern):
            try:
                reward.compiled()
            except ValueError as error:
                raise InvalidInput.of(f"environment.rewards.{number}.pattern", str(error)) from None


def _check_memory(spec: TextSpec, start: TextPolicyInfo | None, limit: int) -> None:
    model, hp, tuning = spec.environment.model, spec.hyperparameters, spec.tuning
    weights = model.parameters if isinstance(model, BuiltIn) else start.network.parameters if start else 0
    field = "n_envs" if "n_envs" in hp else "batch_size"
    tokens = hp[field] * hp.get("group_size", 1) * spec.environment.max_new_tokens
    per_token = 500 + 16 * (tuning.top_k or 0) + 20_000 * (spec.algorithm == "ppo")  # which keeps hidden states
    needs = {"environment.model": weights * (4 if tuning.lora_rank else BYTES_PER_TRAINED_WEIGHT)}
    check_memory(needs | {f"hyperparameters.{field}": tokens * per_token}, limit)
