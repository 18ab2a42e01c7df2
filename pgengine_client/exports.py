"""Moving policies out and in."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from pgengine_client.connection import Connection, path_of
from pgengine_client.resources import Policy


class Exports(Connection):
    def export_onnx(
        self, policy: str, path: str | os.PathLike[str], *, deterministic: bool | None = None, action_mask: bool = False
    ) -> Path:
        """Save the policy as ONNX. Unless `deterministic`, by default its better mode, the graph takes `noise` too."""
        source = path_of("policies", policy, "onnx")
        return self._save(source, path, deterministic=deterministic, action_mask=action_mask)

    def upload_policy(self, path: str | os.PathLike[str], *, name: str | None = None) -> Policy:
        """Upload a file that `download` or `Policy.save` wrote. The same file always has the same id."""
        return cast(Policy, self._upload("/v1/policies", path, {"name": name}, retry=True))

    def policies(self) -> Iterator[Policy]:
        """The policies that no job made, newest first."""
        return self._pages("/v1/policies")

    def delete_policy(self, policy_id: str) -> None:
        """One that no job made. Refused while it is deployed."""
        self._send("DELETE", path_of("policies", policy_id), retry=False)
