"""From a policy's input tensors to a query for `act`, and from its answer to the output tensors."""

import base64
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from pgengine.errors import InvalidInput
from pgengine.export.signature import Signature, Tensor, branches
from pgengine.spaces import Dict, Space, Tuple
from pgengine.validation import nearest
from pgengine_server.api.serving.tensors import Arrays, Received

_LOGGED = {
    Tensor("decision_id", "object", ()): "decision_ids",
    Tensor("propensity", "float64", ()): "propensities",
    Tensor("policy_id", "object", ()): "policy_ids",
}
"""What a deployment that logs its decisions adds, and where its answer has it."""
_STATE, _NEXT_STATE = (Tensor(name, "float64", (-1,)) for name in ("state", "next_state"))
"""A deployment's, whose width depends on the policy that each episode fell to."""
_OPTIONS = ("deterministic", "seed", "episode")
# Clients set the last three for servers that queue or decode; here they would change nothing.
_PARAMETERS = (*_OPTIONS, "binary_data_output", "priority", "timeout", "content_type")


def declared(signature: Signature, *, logs: bool, routes_state: bool) -> tuple[list[Tensor], list[Tensor]]:
    """The inputs and outputs, with what a deployment adds."""
    inputs, outputs = signature.inputs(), signature.outputs + (list(_LOGGED) if logs else [])
    if not routes_state:
        return inputs, outputs
    return (
        [*(each for each in inputs if each.name != _STATE.name), _STATE],
        [*(each for each in outputs if each.name != _NEXT_STATE.name), _NEXT_STATE],
    )


def to_query(signature: Signature, outputs: Collection[Tensor], received: Received, most_rows: int) -> bytes:
    """Refuses all that could be refused afterwards, when a decision would already have been logged."""
    (request, arrays), inputs = received, {tensor.name: tensor for tensor in signature.inputs(action_mask=True)}
    parameters, inputs["state"] = request.parameters or {}, _STATE  # `act` knows which states there are
    _refuse_unknown("parameter", parameters, _PARAMETERS)
    _refuse_unknown("input", arrays, inputs)
    _refuse_unknown("output", [each.name for each in request.outputs or ()], [each.name for each in outputs])
    if missing := [tensor.name for tensor in signature.observations if tensor.name not in arrays]:
        raise InvalidInput.of(missing[0], "missing input")
    batch = next(iter(arrays.values())).shape[:1]
    for name, array in arrays.items():
        row = (array.shape[1] or -1,) if name == "state" and array.ndim == 2 else inputs[name].shape
        if array.shape != (*batch, *row) or not (batch and 1 <= batch[0] <= most_rows):
            shape = ", ".join(map(str, ("N", *inputs[name].shape)))
            rows = f"one N for all inputs, from 1 to {most_rows} (PGENGINE_MAX_BATCH_ROWS)"
            raise InvalidInput.of(name, f"expected the shape [{shape}], with {rows}; got {list(array.shape)}")
    query = {name: parameters[name] for name in _OPTIONS if name in parameters}
    query["observations"] = _values(signature.info.observation_space, "observation", arrays)
    if "action_mask" in arrays:
        query["action_mask"] = arrays["action_mask"].tolist()
    if "state" in arrays:
        query["state"] = list(map(_state, arrays["state"].astype("<f8", "C")))
    try:
        return orjson.dumps(query)
    except orjson.JSONEncodeError:
        raise InvalidInput.of("parameters", "holds a number over 64 bits") from None


def from_answer(signature: Signature, answer: Mapping[str, Any]) -> Arrays:
    values = dict(_arrays(signature.info.action_space, "action", answer["actions"]))
    values |= {"log_prob": answer["log_probs"], "probabilities": answer["probabilities"]}
    arrays = {name: np.array(values[name], dtype) for name, dtype, _ in signature.outputs if name in values}
    if "state" in answer:
        states = [np.frombuffer(base64.b64decode(text), "<f8") for text in answer["state"]]
        arrays["next_state"] = np.zeros((len(states), 1 + max(map(len, states))))
        for row, state in zip(arrays["next_state"], states, strict=True):
            row[0], row[1 : 1 + len(state)] = len(state), state
    return arrays | {name: np.array(answer[key], dtype) for (name, dtype, _), key in _LOGGED.items() if key in answer}


def _refuse_unknown(kind: str, names: Collection[str], known: Collection[str]) -> None:
    for name in set(names).difference(known):
        raise InvalidInput.of(name, f"unknown {kind}; there are {', '.join(known)}", nearest(name, known))


def _state(row: NDArray[np.float64]) -> str | None:
    if not (0 <= row[0] < len(row) and row[0].is_integer()):
        raise InvalidInput.of("state", "expected zeros, or a row of next_state")
    return base64.b64encode(row[1 : 1 + int(row[0])].tobytes()).decode() or None


def _values(space: Space, name: str, arrays: Arrays) -> list[Any]:
    """Each row as JSON."""
    if not isinstance(space, Tuple | Dict):
        return list(arrays[name].tolist())
    rows = zip(*(_values(part, inner, arrays) for _, part, inner in branches(space, name)), strict=True)
    return [dict(zip(space.keys, row, strict=True)) for row in rows] if isinstance(space, Dict) else list(rows)


def _arrays(space: Space, name: str, values: list[Any]) -> Iterator[tuple[str, Any]]:
    if isinstance(space, Tuple | Dict):
        for key, part, inner in branches(space, name):
            yield from _arrays(part, inner, [value[key] for value in values])
    else:
        yield name, values
