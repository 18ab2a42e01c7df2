"""Generating text."""

import os
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack, cast

from pgengine_client.connection import Connection, path_of


class GenerateOptions(TypedDict, total=False):
    max_new_tokens: int | None
    min_new_tokens: int | None
    temperature: float | None
    top_k: int | None
    deterministic: bool | None
    seed: int | None


class Generation(TypedDict):
    text: str
    tokens: list[str]
    token_ids: list[int]
    log_probs: list[float]
    finish_reason: Literal["end", "length"]


class Generated(Generation):
    deterministic: bool
    policy_id: str


class Generations(TypedDict):
    generations: list[Generation]
    deterministic: bool
    policy_id: str


class Text(Connection):
    def text_catalogue(self) -> dict[str, Any]:
        """The models and algorithms that text jobs can use."""
        return cast(dict[str, Any], self._send("GET", "/v1/text").json())

    def generate(self, policy: str, prompt: str, **options: Unpack[GenerateOptions]) -> Generated:
        """A language model's text for one prompt, with each token's log-probability."""
        return cast(Generated, self._generate(policy, {"prompt": prompt, **options}))

    def generate_batch(self, policy: str, prompts: Sequence[str], **options: Unpack[GenerateOptions]) -> Generations:
        """The texts for up to 64 prompts."""
        return cast(Generations, self._generate(policy, {"prompts": prompts, **options}))

    def download_model(self, policy: str, folder: str | os.PathLike[str]) -> Path:
        """Save a language model as a new folder, which `from_pretrained` opens."""
        target = Path(folder)
        if target.exists() and any(target.iterdir()):  # another model's files would mix with these
            raise FileExistsError(f"{target} is not empty")
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            with zipfile.ZipFile(self._save(path_of("policies", policy, "model"), Path(scratch, "zip"))) as packed:
                packed.extractall(Path(scratch, "model"))
            return Path(scratch, "model").replace(target)

    def _generate(self, policy: str, query: dict[str, Any]) -> Any:
        return self._send("POST", path_of("policies", policy, "generate"), query).json()
