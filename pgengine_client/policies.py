"""Querying and downloading policies."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack, cast

from pgengine_client.connection import Connection, path_of
from pgengine_client.resources import Answer, BatchAnswer, Policy, QueryOptions


class Policies(Connection):
    def policy(self, policy: str) -> Policy:
        """Here and below, `policy` is a checkpoint's id, or a job's for its best checkpoint so far."""
        return cast(Policy, self._send("GET", path_of("policies", policy)).json())

    def act(self, policy: str, observation: Any, **options: Unpack[QueryOptions]) -> Answer:
        """The action for one observation: numbers, lists, dicts, or arrays of NumPy or torch."""
        return cast(Answer, self._query(policy, {"observation": observation, **options}))

    def act_batch(self, policy: str, observations: Any, **options: Unpack[QueryOptions]) -> BatchAnswer:
        """The actions for many observations."""
        return cast(BatchAnswer, self._query(policy, {"observations": observations, **options}))

    def download(self, policy: str, path: str | os.PathLike[str]) -> Path:
        """Save the policy's safetensors file. A download that breaks off leaves `path` as it was."""
        return self._save(path_of("policies", policy, "file"), path)

    def _query(self, policy: str, query: Mapping[str, Any]) -> Any:
        repeatable = policy.startswith(("job_", "ckpt_"))  # a deployment might log a decision that nobody acts on
        return self._send("POST", path_of("policies", policy, "act"), query, retry=repeatable).json()
