"""A gradient analysis as it is asked for, as it is run, and as it is answered."""

from typing import Annotated, Literal

from pydantic import Field

from pgengine.algorithms.hyperparameters import Fraction, Positive
from pgengine.distribution import Distribution
from pgengine.envs.catalogue import EnvironmentInfo, EnvironmentSpec
from pgengine.errors import InvalidInput
from pgengine.layout import feature_count, require_fit
from pgengine.networks.architecture import Architecture, parts
from pgengine.networks.on_kernels import KernelBackend
from pgengine.networks.weights import Weights
from pgengine.policy import Policy
from pgengine.policy_info import PolicyInfo
from pgengine.request import Request, check_memory
from pgengine.spaces import Agents, Space
from pgengine.validation import Model, whole

Batches = Annotated[int, whole(2, 10**8)]


class _Settings(Model):
    gamma: Fraction = 0.99
    """The discount of the start value, whose gradient is estimated."""
    batch_episodes: Annotated[int, whole(2, 10**6), Field(multiple_of=2)] = 32
    """Episodes in each estimate, for every estimator. Finite differences play them in pairs."""
    estimates: Batches = 200
    """Estimates drawn from each estimator."""
    lambdas: Annotated[tuple[Fraction, ...], Field(max_length=20)] = (0.0, 0.5, 0.9, 0.95)
    """GAE's λ; at 1 it is the estimator with a baseline."""
    epsilon: Positive = 0.1
    """How far finite differences move the parameters."""
    critic_batches: Batches = 100
    """Batches of episodes that the critics are fitted on beforehand. No estimate reuses them."""
    reference_batches: Batches = 1000
    """Batches of episodes in the reference, where it cannot be exact."""


class AnalysisRequest(_Settings, Request):
    """Compares estimators of the policy gradient."""

    kind: Literal["gradient_analysis"]
    policy: str | None = Field(default=None, max_length=200)
    """A checkpoint's id, or a job's for its best; by default a table or linear policy with all weights 0."""
    environment: EnvironmentSpec | None = None
    """By default the one that the policy was trained in."""
    max_steps: Annotated[int, whole(1, 10**6)] = 1000
    """The length of an episode where the environment has no time limit."""


class AnalysisSpec(_Settings):
    policy: str | None
    environment: EnvironmentSpec
    seed: int
    horizon: int
    exact: bool
    reference_batches: int
    observation_space: Space
    action_space: Space
    total_steps: int

    def uniform_policy(self) -> Policy:
        network = _blank(self.observation_space, self.action_space)
        spaces = {"observation_space": self.observation_space, "action_space": self.action_space}
        info = PolicyInfo(algorithm="none", environment=None, network=network, clip_obs=None, squash="none", **spaces)
        return Policy(info, Weights(KernelBackend(), actor=network))


def _blank(observations: Space, actions: Space) -> Architecture:
    pi, table = Distribution(actions), observations.type == "discrete"
    sizes = {"inputs": feature_count(observations), "outputs": pi.logits + pi.gaussians, "constants": pi.gaussians}
    return Architecture.model_validate(sizes | {"hidden": (), "activation": "tanh", "bias": not table})


def resolve_analysis(
    request: AnalysisRequest, info: EnvironmentInfo, max_memory_bytes: int, policy: PolicyInfo | None = None
) -> AnalysisSpec:
    """The caller has filled in the request's `environment`, which `info` describes, and looked its `policy` up."""
    assert request.environment
    observations, actions = info.observation_space, info.action_space
    if policy:
        require_fit(policy, info, info.id)
    if policy and (policy.squash == "mean" or isinstance(observations, Agents)):
        raise InvalidInput.of(
            "policy", f"{policy.algorithm} learns a deterministic policy, which has no score function"
        )
    exact = info.finite and not (policy and policy.layout.width > observations.width)  # it sees the observation alone
    network, horizon = (
        parts(policy.network)[0] if policy else _blank(observations, actions),
        info.max_episode_steps or request.max_steps,
    )
    row = 40 * (network.inputs + network.outputs + network.constants) + 4 * sum(network.hidden) + 300
    memory = {
        "batch_episodes": horizon * (request.batch_episodes * row + 16 * network.inputs * exact),
        "policy": (len(request.lambdas) + 10) * 64 * network.size,
    }
    check_memory(memory, max_memory_bytes)
    settings = {name: getattr(request, name) for name in _Settings.model_fields}
    settings["reference_batches"] *= not exact
    batches = request.critic_batches + settings["reference_batches"] + 2 * request.estimates
    return AnalysisSpec(
        **settings,
        policy=request.policy,
        environment=request.environment,
        seed=request.seed_or_random(),
        horizon=horizon,
        exact=exact,
        observation_space=observations,
        action_space=actions,
        total_steps=batches * request.batch_episodes,
    )


class Reference(Model):
    exact: bool
    episodes: int
    """In the sample, if it is not exact."""
    norm: float
    standard_error: float
    """The root mean square of its distance from the true gradient."""
    gradient: list[float] | None
    """In the order of the policy file's layers, weights before biases; null past 2,000 parameters."""


class Estimator(Model):
    name: str
    variance: float
    """Of one estimate, summed over the parameters."""
    variance_per_episode: float
    """That times `batch_episodes`."""
    bias: float
    """The distance of its mean from the reference, less what noise alone would give."""
    largest_z: float
    """The largest miss of its mean in any coordinate, in standard errors."""
    cosine: float
    """The mean cosine of one estimate with the reference."""
    cosine_of_mean: float | None
    mean: list[float] | None
    standard_errors: list[float] | None


class Optimum(Model):
    """The best policy that sees only the current observation, beside this one."""

    value: float
    policy_value: float
    value_gap: float
    distance: float
    """The probability that would have to move to other actions, averaged over where the policy spends its time."""
    probabilities: list[list[float]] | None
    """[observation][action]; null past 4,000 entries."""
    policy_probabilities: list[list[float]] | None


class AnalysisResult(Model):
    parameters: int
    reference: Reference
    estimators: tuple[Estimator, ...]
    optimum: Optimum | None
    """On finite problems."""
