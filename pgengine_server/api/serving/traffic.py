"""Queries to a deployment whose policies remember. A `state` means something only to the policy that gave it, so it
gets a mark in front: its episode stays with that policy, and starts afresh if that policy no longer serves.
"""

import asyncio
import base64
import json
import struct
import zlib
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from pgengine.errors import InvalidInput
from pgengine.query import Query, batch_size, mask_list, state_list
from pgengine_server.api.serving.targets import Target
from pgengine_server.store.checkpoints import Checkpoint

Ask = Callable[[Checkpoint, bytes], Awaitable[dict[str, Any]]]
_MARK = struct.Struct("<d")  # as the rest of a state is


async def route(target: Target, query: Query, ask: Ask) -> dict[str, Any]:
    batch, fresh = batch_size(query), target.pick(query.seed)
    arms = {_mark(arm): (arm, info.remembers) for arm, info in zip(target.arms, target.infos, strict=True)}
    states = [_decode(text) for text in state_list(query)]
    groups = defaultdict(list)
    for row, state in enumerate(states):
        groups[state[: _MARK.size] if state[: _MARK.size] in arms else _mark(fresh)].append(row)

    merged: dict[str, Any] = {}
    for mark, rows in groups.items():
        arm, remembers = arms[mark]
        own = [_encode(states[row][_MARK.size :]) if states[row].startswith(mark) else None for row in rows]
        part = dict(query) | {"state": (own if batch else own[0]) if remembers else None, "episode": None}
        if query.observations and len(groups) > 1:
            masks = mask_list(query)
            part["observations"] = [query.observations[row] for row in rows]
            part["action_mask"] = masks and [masks[row] for row in rows]
        answer = await ask(arm, (await asyncio.to_thread(json.dumps, part)).encode())
        if target.remembers and batch:
            answer["state"] = [_encode(mark + _decode(text)) for text in answer.get("state", [None] * len(rows))]
        elif target.remembers:
            answer["state"] = _encode(mark + _decode(answer.get("state")))
        if len(groups) == 1:
            return answer
        for field, value in (answer | {"policy_ids": [arm.id] * len(rows)}).items():
            column = merged.setdefault(field, [None] * len(states) if isinstance(value, list) else value)
            for row, item in zip(rows, value, strict=True) if isinstance(value, list) else ():
                column[row] = item
    return merged | {"policy_id": target.arms[0].id}


def _mark(arm: Checkpoint) -> bytes:
    return _MARK.pack(zlib.crc32(arm.id.encode()))


def _encode(state: bytes) -> str:
    return base64.b64encode(state).decode()


def _decode(text: str | None) -> bytes:
    try:
        return base64.b64decode(text or "", validate=True)
    except ValueError:
        raise InvalidInput.of("state", "not a state that this deployment gave") from None
