"""Starting a job from another's policy."""

from typing import Any

import numpy as np

from pgengine.algorithms.base import Task
from pgengine.algorithms.hyperparameters import Hyperparameters
from pgengine.errors import InvalidInput
from pgengine.networks.mlp import Mlp
from pgengine.policy import Policy, PolicyInfo
from pgengine.spaces import Space


def inherited(start: PolicyInfo) -> dict[str, Any]:
    """The hyperparameters that a policy's weights depend on. They override the preset's."""
    network = start.network
    shape = {"net_arch": network.hidden if network.bias else "tabular", "activation_fn": network.activation}
    return shape | {"norm_obs": start.clip_obs is not None} | ({"clip_obs": start.clip_obs} if start.clip_obs else {})


def check(start: PolicyInfo, hp: Hyperparameters, actor: Mlp, task: Task) -> None:
    for name in ("observation_space", "action_space"):
        if not same_layout(getattr(start, name), getattr(task, name)):
            raise InvalidInput.of("init_from", f"that policy has another {name.replace('_', ' ')} than this job")
    theirs = start.network
    agree = {
        "net_arch": (actor.hidden, actor.bias) == (theirs.hidden, theirs.bias),
        "activation_fn": actor.activation == theirs.activation or not actor.hidden,
        "norm_obs": hp.norm_obs == (start.clip_obs is not None),
    }
    for name in (name for name, agrees in agree.items() if not agrees):
        raise InvalidInput.of(f"hyperparameters.{name}", "differs from that of the policy in init_from; leave it out")


def same_layout(ours: Space, theirs: Space) -> bool:
    """Whether their values mean the same, whatever their bounds and precision."""

    def layout(space: Any) -> Any:
        if isinstance(space, dict):
            return {name: layout(value) for name, value in space.items() if name not in ("low", "high", "dtype")}
        return [layout(part) for part in space] if isinstance(space, tuple) else space

    return bool(layout(ours.model_dump()) == layout(theirs.model_dump()))


def adopt(policy: Policy, start: Policy) -> None:
    """Gives `policy` the normaliser and actor of `start`.

    Continuous actions keep their place and spread in the environment's units, even if the bounds differ. Between a
    squashed policy and a clipped one they differ by the tanh, and a spread that depended on the state loses that part.
    """
    theirs, ours, pi = start.weights.state_dict(), policy.weights.state_dict(), policy.distribution
    layer, first, end = f"actor.{len(policy.info.network.hidden)}", pi.logits, pi.logits + pi.gaussians
    # The head as one matrix, [outputs, inputs + 1], with a row for every log standard deviation too.
    weight = theirs[f"{layer}.weight"]
    head = np.zeros((pi.outputs, weight.shape[1] + 1))
    head[: len(weight)] = np.column_stack([weight, theirs.get(f"{layer}.bias", np.zeros(len(weight)))])
    head[len(weight) :, -1] = theirs.get("actor.constants", ())

    (centre, radius), (their_centre, their_radius) = pi.scaling, start.distribution.scaling
    head[first:end] *= (their_radius / radius)[:, None]
    head[first:end, -1] += (their_centre - centre) / radius
    head[end:, -1] += np.log(their_radius / radius)

    rows, has_bias = policy.info.network.outputs, policy.info.network.bias
    weight = head[:rows, :-1] if has_bias else head[:rows, :-1] + head[:rows, -1:]  # a table's inputs sum to 1
    converted = {f"{layer}.weight": weight, f"{layer}.bias": head[:rows, -1], "actor.constants": head[rows:, -1]}
    policy.weights.load_state_dict(ours | theirs | converted)
    policy.encoder.load_state_dict(start.encoder.state_dict())
