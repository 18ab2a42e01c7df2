"""A whole policy as one ONNX graph: from observations in the environment's units to actions in them."""

import math
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from pgengine.distribution import Distribution
from pgengine.errors import InvalidInput
from pgengine.export import networks
from pgengine.export.graph import Graph
from pgengine.export.signature import Signature
from pgengine.kernels import distributions, encoding
from pgengine.policy import Policy
from pgengine.spaces import Box
from pgengine.state import section

_MOST_WEIGHTS = 450_000_000  # a protobuf message ends at 2 GiB
_F32 = np.float32


def to_onnx(policy: Policy, *, deterministic: bool | None = None, action_mask: bool = False) -> bytes:
    """A graph that is not `deterministic` samples, from a `noise` input; by default it is whichever scored better.

    `action_mask` adds that input for a policy that was trained without masks.
    """
    if not isinstance(policy, Policy):
        raise InvalidInput.of(
            "policy", "is a language model, so has no ONNX form here: take it as a Hugging Face model"
        )
    info, layout, signature, g = policy.info, policy.layout, Signature(policy.info), Graph()
    deterministic = info.deterministic if deterministic is None else deterministic
    if action_mask and not signature.mask:
        raise InvalidInput.of("action_mask", "the actions are continuous, so there is nothing to mask")
    if info.network.size > _MOST_WEIGHTS:
        raise InvalidInput.of("policy", f"an ONNX file holds at most {_MOST_WEIGHTS:,} weights")
    inputs = signature.inputs(action_mask) + ([] if deterministic else [signature.noise])

    rows = _observations(g, signature)
    if signature.state:
        given = g.join([rows, g.slice("state", 1, *signature.state.shape)])
        first = g.pad(g("Tile", rows, [1, layout.frames]), 0, layout.memory, np.float64(0))
        rows = g("Where", g.cast(g.slice("state", 0, 1), "bool"), given, first)
    weights = section("actor", policy.weights.state_dict())
    outputs, memory = networks.actor(g, info.network, weights, _encode(g, policy, rows))
    if signature.state:
        kept = [g.slice(rows, 0, layout.stacked - layout.space.width)] if layout.frames > 1 else []
        kept += [g.cast(memory, "float64")] if memory else []
        g("Identity", g.pad(g.join(kept), 1, 0, np.float64(signature.state.shape[0] - 1)), output="next_state")

    pi, drawn = policy.distribution, []
    if pi.logits:
        drawn.append(_choose(g, pi, outputs, signature.mask in inputs, deterministic))
    if pi.gaussians:
        drawn.append(_gaussians(g, pi, outputs, deterministic))
    actions, log_probs = map(g.join, zip(*drawn, strict=True))
    g("Sub", g("ReduceSum", log_probs, [1], keepdims=0), _F32(pi.log_volume), output="log_prob")
    _controls(g, signature, pi, actions)

    model = g.model(inputs, signature.outputs, producer_name="pgengine", producer_version=version("pgengine"))
    described = info.model_copy(update={"deterministic": deterministic}).model_dump_json(exclude={"network"})
    onnx.helper.set_model_props(model, {"pgengine": described})
    return bytes(model.SerializeToString())


def _observations(g: Graph, signature: Signature) -> str:
    """As rows of float64, which keeps the digits of a value that is far from 0 until its mean is taken off."""
    parts = []
    for tensor, space in signature.observations.items():
        part = g.cast(g("Flatten", tensor.name), "float64")
        if not isinstance(space, Box):
            start, counts = (_compact(each.ravel()) for each in space.ranges)
            part = g("Sub", part, start)
            inside = g("And", g("Greater", part, np.float64(-1)), g("Less", part, counts))
            part = g.require(inside, part, "float64", f"{tensor.name} is outside its space")
        elif space.dtype.startswith("float"):
            finite = g("Less", g("Abs", part), np.float64(np.inf))
            part = g.require(finite, part, "float64", f"{tensor.name} holds NaN or infinity")
        parts.append(part)
    return g.join(parts)


def _encode(g: Graph, policy: Policy, rows: str) -> str:
    (choices, _, clip), moments = policy.encoder.encoding, policy.encoder.moments
    choices = choices[: policy.layout.state.stop]
    counts = np.maximum(choices, 1)
    columns = np.repeat(np.arange(len(choices)), counts)  # of each feature
    moments, discrete = moments[columns], choices[columns] > 0
    x = g("Gather", rows, columns, axis=1) if len(columns) > len(choices) else rows
    features = g("Mul", g("Sub", x, _compact(moments[:, encoding.MEAN])), _compact(moments[:, encoding.SCALE]))
    limit = np.where(moments[:, encoding.COUNT] < 0, np.inf, clip)
    features = g.cast(g.clip(features, _compact(-limit), _compact(limit)), "float32")
    if not discrete.any():
        return features
    options = np.arange(len(columns)) - (counts.cumsum() - counts)[columns]
    return g("Where", discrete, g.cast(g("Equal", x, options.astype(np.float64)), "float32"), features)


def _choose(g: Graph, pi: Distribution, outputs: str, masked: bool, deterministic: bool) -> tuple[str, str]:
    """Each discrete choice and its log-probability. Choices with equally many options share their operators."""
    logits, starts = g.slice(outputs, 0, pi.logits), pi.choices.cumsum() - pi.choices
    if masked:
        logits = g("Where", "action_mask", logits, _F32(-np.inf))
    groups = []
    for count in np.unique(pi.choices).tolist():
        (members,) = (pi.choices == count).nonzero()
        places = starts[members, None] + np.arange(count)
        scores = g("Gather", logits, places, axis=1)  # [batch, choices, options]
        if masked:
            allowed = g("Greater", g("ReduceMax", scores, axes=[2]), _F32(-np.inf))
            scores = g.require(allowed, scores, "float32", f"action_mask allows none of {count} actions")
        log_p = g("LogSoftmax", scores, axis=2)
        # A runtime's Exp may stop short of 0.
        p = g("Where", g("Greater", scores, _F32(-np.inf)), g("Exp", log_p), _F32(0))
        if not deterministic:
            normal = g("Gather", "noise", members[:, None], axis=1)
            uniform = g("Mul", g("Add", g("Erf", g("Mul", normal, _F32(0.5**0.5))), _F32(1)), _F32(0.5))
            passed = g("And", g("Greater", g("CumSum", p, np.int64(2)), uniform), g("Greater", p, _F32(0)))
            scores = g("Where", passed, _F32(2), p)  # the first that passes; if rounding leaves none, the likeliest
        chosen = g("ArgMax", scores, axis=2)
        groups.append(
            (members, places.ravel(), g.cast(chosen, "float32"), g("GatherElements", log_p, chosen, axis=2), p)
        )

    def in_order(values: tuple[str, ...], places: tuple[NDArray[Any], ...], output: str | None = None) -> str:
        joined = g.join([g("Flatten", value) for value in values])
        return g("Gather", joined, np.concatenate(places).argsort(), axis=1, output=output)

    by_choice, by_option, actions, log_probs, probabilities = zip(*groups, strict=True)
    if not pi.gaussians:
        in_order(probabilities, by_option, "probabilities")
    return in_order(actions, by_choice), in_order(log_probs, by_choice)


def _gaussians(g: Graph, pi: Distribution, outputs: str, deterministic: bool) -> tuple[str, str]:
    """Each continuous action and its log-density."""
    middle = pi.logits + pi.gaussians
    action, log_std = g.slice(outputs, pi.logits, middle), g.slice(outputs, middle, pi.outputs)
    if pi.squash == distributions.SQUASH_SAMPLE:
        log_std = g.clip(log_std, _F32(distributions.LOG_STD_MIN), _F32(distributions.LOG_STD_MAX))
    if pi.squash == distributions.SQUASH_MEAN:
        action = g("Tanh", action)
    log_density = g("Sub", _F32(-0.5 * math.log(2 * math.pi)), log_std)
    if not deterministic:
        noise = g.slice("noise", len(pi.choices), pi.width)
        action = g("Add", action, g("Mul", g("Exp", log_std), noise))
        log_density = g("Sub", log_density, g("Mul", g("Mul", noise, noise), _F32(0.5)))
    if pi.squash == distributions.SQUASH_MEAN:
        action = g.clip(action, _F32(-1), _F32(1))
    if pi.squash == distributions.SQUASH_SAMPLE:
        # −log(1 − tanh²u) = 2|u| + 2·softplus(−2|u|) − log 4
        twice = g("Mul", g("Abs", action), _F32(2))
        stretch = g("Add", twice, g("Mul", g("Softplus", g("Neg", twice)), _F32(2)))
        action, log_density = g("Tanh", action), g("Add", log_density, g("Sub", stretch, _F32(math.log(4))))
    return action, log_density


def _controls(g: Graph, signature: Signature, pi: Distribution, actions: str) -> None:
    centre, radius, low, high = map(_compact, pi.decoding.ranges.T)
    rows = g.cast(g("Gather", actions, pi.decoding.sources, axis=1), "float64")
    rows, place = g.clip(g("Add", g("Mul", rows, radius), centre), low, high), 0
    for tensor, space in signature.actions.items():
        part = g.slice(rows, place, place := place + space.width)
        if not isinstance(space, Box):
            part = g("Add", part, _compact(space.ranges[0].ravel()))
        elif not space.dtype.startswith("float"):
            part = g("Round", part)
        g.cast(g.reshape(part, *tensor.shape), tensor.dtype, output=tensor.name)


def _compact(values: NDArray[Any]) -> NDArray[np.float64]:
    """One number in place of many equal ones."""
    return (values[:1] if (values == values[:1]).all() else values).astype(np.float64)
