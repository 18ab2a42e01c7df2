"""Action masks, from an environment or a query, as what to add to the logits."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pgengine.errors import InvalidInput
from pgengine.kernels.compile import Matrix64
from pgengine.kernels.distributions import MASKED
from pgengine.spaces import Dict, MultiBinary, Space, Tuple


def mask_bias(space: Space, masks: list[Any], field: str, may_be_empty: bool = False) -> Matrix64:
    """A row for each mask: 0 for each allowed option, and MASKED for the rest.

    A mask has an entry for each option of each discrete choice, in one list or nested as Gymnasium's `sample` takes it.
    """
    choices = space.columns.choices[space.columns.choices > 0]
    if not len(choices):
        raise InvalidInput.of(field, "the actions are continuous, so there is nothing to mask")
    options = MultiBinary(shape=(int(choices.sum()),))
    try:
        allowed = options.parse(masks, field)
    except InvalidInput:
        allowed = options.parse([_flatten(space, mask) for mask in masks], field)
    counts = np.add.reduceat(allowed, choices.cumsum() - choices, axis=1)
    if not (may_be_empty or counts.all()):
        raise InvalidInput.of(f"{field}.{counts.min(axis=1).argmin()}" if len(masks) > 1 else field, "allows no action")
    return np.where(allowed, 0.0, MASKED)


def _flatten(space: Space, mask: Any) -> list[Any]:
    if mask is None:
        return [1] * int(space.columns.choices.sum())
    if isinstance(space, Dict) and isinstance(mask, Mapping) and set(mask) <= set(space.keys):
        mask = [mask.get(key) for key in space.keys]
    if isinstance(space, Dict | Tuple) and isinstance(mask, list | tuple) and len(mask) == len(space.spaces):
        return [entry for part, own in zip(space.spaces, mask, strict=True) for entry in _flatten(part, own)]
    entries = _entries(mask)
    if isinstance(space, MultiBinary) and len(entries) == space.width:  # 0 or 1 forces that value, and 2 leaves it free
        return [entry in (value, 2) for entry in entries for value in (0, 1)]
    return entries


def _entries(mask: Any) -> list[Any]:
    mask = mask.tolist() if isinstance(mask, np.ndarray) else mask
    return [entry for part in mask for entry in _entries(part)] if isinstance(mask, list | tuple) else [mask]
