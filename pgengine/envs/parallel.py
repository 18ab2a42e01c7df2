"""Slow environments, stepped side by side in processes of their own."""

import json
import multiprocessing
import os
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from multiprocessing.connection import Connection

import numpy as np
import safetensors.numpy

from pgengine.envs.vector import VectorEnv
from pgengine.kernels.compile import Flags, Matrix64, Vector64
from pgengine.layout import Layout
from pgengine.progress import tick
from pgengine.state import State

Shard = Callable[[Iterable[int]], VectorEnv]
# A round trip to another process takes about a tenth of a millisecond, so less work than this is not worth sending.
_SLOW_SECONDS = 4e-4
_TRIAL_STEPS = 4
_RESET, _STEP, _SAVE, _LOAD, _CLOSE, _DONE, _FAILED = (bytes([code]) for code in range(7))


def is_slow(shard: Shard, layout: Layout, per_process: int) -> bool:
    """Times a few steps of a copy that is then thrown away. The answer changes the speed and nothing else."""
    with closing(shard([0])) as envs:
        envs.reset(0)
        (choices, low, high), seconds = layout.actions.columns, []
        results = np.empty_like(envs.observations), np.empty(1), np.empty(1, np.bool_), np.empty(1, np.bool_)
        for _ in range(_TRIAL_STEPS):
            control = np.clip(0.0, low, high)
            if layout.masks:
                masks = np.split(envs.observations[0, -layout.masks :], choices[choices > 0].cumsum()[:-1])
                control[choices > 0] = [mask.argmax() for mask in masks]
            start = time.perf_counter()
            envs.step(control[None], *results)
            seconds.append(time.perf_counter() - start)
    return per_process * min(seconds) > _SLOW_SECONDS


class ParallelEnvs(VectorEnv):
    """Each process builds its own environments, and ends when this one does. Only plain bytes pass between them."""

    def __init__(self, shard: Shard, n_envs: int, width: int, processes: int) -> None:
        self.observations = np.zeros((n_envs, width))
        self._shares = [slice(part[0], part[-1] + 1) for part in np.array_split(range(n_envs), processes)]
        self._pipes: list[Connection] = []
        self._children = []
        for share in self._shares:
            ours, theirs = multiprocessing.Pipe()
            self._pipes.append(ours)
            # Forked, so that environments registered in this process are registered there too.
            arguments = shard, range(n_envs)[share], theirs, self._pipes
            self._children.append(
                multiprocessing.get_context("fork").Process(target=_serve, args=arguments, daemon=True)
            )
            self._children[-1].start()
            theirs.close()

    def reset(self, seed: int, *purpose: int) -> None:
        self.observations[:] = self._rows(
            self._ask(_RESET + json.dumps([seed, *purpose]).encode() for _ in self._shares)
        )

    def step(
        self, controls: Matrix64, next_observations: Matrix64, rewards: Vector64, terminated: Flags, truncated: Flags
    ) -> None:
        rows, width = (
            self._rows(self._ask(_STEP + controls[share].tobytes() for share in self._shares)),
            self.observations.shape[1],
        )
        self.observations[:], next_observations[:] = rows[:, :width], rows[:, width:-3]
        rewards[:], terminated[:], truncated[:] = rows[:, -3:].T

    def state_dict(self) -> State:
        parts = map(safetensors.numpy.load, self._ask(_SAVE for _ in self._shares))
        return {name: array for part in parts for name, array in part.items()}

    def load_state_dict(self, state: State) -> None:
        message = _LOAD + safetensors.numpy.save(state)
        rows = self._rows(self._ask(message for _ in self._shares))
        self.observations[:], self.restarted = rows[:, :-1], tuple(rows[:, -1].nonzero()[0].tolist())

    def close(self) -> None:
        for pipe in self._pipes:
            with closing(pipe), suppress(OSError):
                pipe.send_bytes(_CLOSE)
        for child in self._children:
            child.join(5)
            child.kill()

    def _ask(self, messages: Iterable[bytes]) -> list[bytes]:
        try:
            for pipe, message in zip(self._pipes, messages, strict=True):
                with suppress(BrokenPipeError):  # its last words may still be there to read
                    pipe.send_bytes(message)
            replies = [pipe.recv_bytes() for pipe in self._pipes]
        except (EOFError, ConnectionError):
            raise RuntimeError("a process that steps the environment has died") from None
        for reply in replies:
            if reply[:1] == _FAILED:
                raise RuntimeError(f"the environment raised {reply[1:].decode()}")
        tick()
        return [reply[1:] for reply in replies]

    def _rows(self, replies: list[bytes]) -> Matrix64:
        return np.frombuffer(b"".join(replies)).reshape(len(self.observations), -1)


def _serve(shard: Shard, numbers: range, pipe: Connection, parents: list[Connection]) -> None:
    for end in parents:  # or the pipes would stay open after the parent's death
        end.close()
    try:
        with closing(shard(numbers)) as envs:
            while (message := pipe.recv_bytes()) != _CLOSE:
                pipe.send_bytes(_DONE + _obey(envs, numbers, message[:1], message[1:]))
    except Exception as error:
        with suppress(OSError):
            pipe.send_bytes(_FAILED + f"{type(error).__name__}: {error}".encode(errors="replace"))
    os._exit(0)


def _obey(envs: VectorEnv, numbers: range, command: bytes, body: bytes) -> bytes:
    if command == _SAVE:
        return safetensors.numpy.save(envs.state_dict())
    if command == _RESET:
        envs.reset(*json.loads(body))
        return envs.observations.tobytes()
    if command == _LOAD:
        envs.load_state_dict(safetensors.numpy.load(body))
        return np.column_stack([envs.observations, np.isin(numbers, envs.restarted)]).tobytes()
    n = len(numbers)
    results = np.empty_like(envs.observations), np.empty(n), np.empty(n, np.bool_), np.empty(n, np.bool_)
    envs.step(np.frombuffer(body).reshape(n, -1), *results)
    return np.column_stack([envs.observations, *results]).tobytes()
