"""Starting a job from another's policy."""

from typing import Any

import numpy as np

from pgengine.algorithms.hyperparameters import Hyperparameters
from pgengine.errors import InvalidInput
from pgengine.layout import other_space
from pgengine.networks.architecture import Architecture, Team, parts
from pgengine.policy import Policy
from pgengine.policy_info import PolicyInfo
from pgengine.task import Task


def inherited(start: PolicyInfo, usual: Hyperparameters) -> dict[str, Any]:
    """The hyperparameters that a policy's weights depend on. They override the preset's, but for its critic."""
    network = parts(start.network)[0]
    critic = usual.dense("vf", 1, 1).hidden
    widths = network.hidden if network.hidden == critic else {"pi": network.hidden, "vf": critic}
    shape = {"net_arch": widths if network.bias else "tabular", "activation_fn": network.activation}
    inputs = {"norm_obs": start.clip_obs is not None, "n_stack": start.frames, "cnn": bool(network.images)}
    inputs |= {"action_masking": True} if start.masked else {}
    cell = (
        {"recurrent": network.recurrence.cell, "recurrent_size": network.recurrence.size} if network.recurrence else {}
    )
    return shape | inputs | {"recurrent": None} | cell | ({"clip_obs": start.clip_obs} if start.clip_obs else {})


def check(start: PolicyInfo, hp: Hyperparameters, actor: Architecture | Team, task: Task) -> None:
    if space := other_space(start, task):
        raise InvalidInput.of("init_from", f"that policy has another {space} than this job")
    ours, theirs = parts(actor)[0], parts(start.network)[0]
    agree = {
        "net_arch": (ours.hidden, ours.bias) == (theirs.hidden, theirs.bias),
        "activation_fn": ours.activation == theirs.activation or not ours.hidden,
        "norm_obs": hp.norm_obs == (start.clip_obs is not None),
        "n_stack": hp.n_stack == start.frames,
        "cnn": ours.images == theirs.images,
        "recurrent": ours.recurrence == theirs.recurrence,
    }
    for name in (name for name, agrees in agree.items() if not agrees):
        raise InvalidInput.of(f"hyperparameters.{name}", "differs from that of the policy in init_from; leave it out")


def adopt(policy: Policy, start: Policy) -> None:
    """Gives `policy` the normaliser and actor of `start`.

    Continuous actions keep their place and spread in the environment's units, even if the bounds differ. Between a
    squashed policy and a clipped one they differ by the tanh, and a spread that depended on the state loses that part.
    """
    stacked, network = policy.layout.stacked, policy.info.network
    policy.encoder.moments[:stacked] = start.encoder.moments[:stacked]
    if isinstance(network, Team):
        policy.weights.load_state_dict(start.weights.state_dict())
        return
    theirs, ours, pi = start.weights.state_dict(), policy.weights.state_dict(), policy.distribution
    layer, first, end = f"actor.{len(network.hidden)}", pi.logits, pi.logits + pi.gaussians
    # The head as one matrix, [outputs, inputs + 1], with a row for every log standard deviation too.
    weight = theirs[f"{layer}.weight"]
    head = np.zeros((pi.outputs, weight.shape[1] + 1))
    head[: len(weight)] = np.column_stack([weight, theirs.get(f"{layer}.bias", np.zeros(len(weight)))])
    head[len(weight) :, -1] = theirs.get("actor.constants", ())

    (centre, radius), (their_centre, their_radius) = pi.scaling, start.distribution.scaling
    head[first:end] *= (their_radius / radius)[:, None]
    head[first:end, -1] += (their_centre - centre) / radius
    head[end:, -1] += np.log(their_radius / radius)

    rows, has_bias = network.outputs, network.bias
    weight = head[:rows, :-1] if has_bias else head[:rows, :-1] + head[:rows, -1:]  # a table's inputs sum to 1
    converted = {f"{layer}.weight": weight, f"{layer}.bias": head[:rows, -1], "actor.constants": head[rows:, -1]}
    policy.weights.load_state_dict(ours | theirs | converted)
