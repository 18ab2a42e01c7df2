"""A trained language model, as it is saved and served."""

import math
import os
import threading
import time
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from pgengine import archive
from pgengine.errors import Diverged, InvalidFile, InvalidInput
from pgengine.state import State, prefixed, section
from pgengine.text import folder
from pgengine.text.info import KIND, TextPolicyInfo
from pgengine.text.query import Generation, TextQuery
from pgengine.validation import validate

if TYPE_CHECKING:
    from pgengine.text.model import LanguageModel

_building = threading.Lock()  # transformers changes torch's globals meanwhile


class TextPolicy:
    """It becomes a torch model only when it is first asked for text."""

    def __init__(self, info: TextPolicyInfo, files: dict[str, bytes], weights: State) -> None:
        self.info, self.files, self.weights = info, files, weights
        self._writing = threading.Lock()  # a pass puts a hook on the model, which another thread's would run too

    def generate(self, prompt: str, **options: Any) -> Generation:
        """The options are those of `POST /v1/policies/{policy}/generate`."""
        return self.answer(validate(TextQuery, {"prompt": prompt, **options}))[0]

    def answer(self, query: TextQuery, seconds: float = math.inf) -> list[Generation]:
        """TimeoutError if writing takes longer."""
        with self._writing:
            return self._answer(self._model, query, seconds)

    def _answer(self, model: "LanguageModel", query: TextQuery, seconds: float) -> list[Generation]:
        from pgengine.text.decoding import write

        sampling = query.sampling(self.info.sampling)
        prompts = model.encode(query.prompts or [query.prompt or ""])
        for number, prompt in enumerate(prompts):
            if reason := model.misfit(len(prompt), sampling.max_new_tokens):
                raise InvalidInput.of(f"prompts.{number}" if query.prompts else "prompt", reason)
        random = None if query.is_greedy(self.info.deterministic) else np.random.default_rng(query.seed)
        try:
            written = write(model, prompts, sampling, random, deadline=time.monotonic() + seconds)
        except Diverged:
            raise InvalidInput.of("", "this model's outputs overflow") from None
        log_probs = np.split(written.steps["log_probs"], written.lengths.cumsum()[:-1])
        return [
            Generation(
                text=model.decode(prompt, tokens),
                tokens=[model.tokenizer.decode([token], skip_special_tokens=False) for token in tokens],
                token_ids=list(tokens),
                log_probs=values.tolist(),
                finish_reason="end" if tokens[-1] in model.ends else "length",
            )
            for prompt, tokens, values in zip(prompts, written.texts, log_probs, strict=True)
        ]

    def build(self, field: str) -> "LanguageModel":
        """A new model on these very arrays. An adapter's base is loaded by its name."""
        with _building:
            from pgengine.text.loading import restored  # seconds to import

            return restored(self.info.network, self.files, self.weights, field)

    @cached_property
    def _model(self) -> "LanguageModel":
        return self.build("policy")

    def frozen(self, **changes: Any) -> Self:
        return type(self)(self.info.model_copy(update=changes), self.files, self.weights)

    @property
    def nbytes(self) -> int:
        """About how much memory a loaded copy takes."""
        return 4 * self.info.network.parameters + 10 * sum(map(len, self.files.values()))

    def pieces(self) -> archive.Pieces:
        files = {name: np.frombuffer(data, np.uint8) for name, data in self.files.items()}
        arrays = prefixed("weights", self.weights) | prefixed("files", files)
        return archive.pieces(KIND, self.info.model_dump(mode="json"), arrays)

    def to_bytes(self) -> bytes:
        return b"".join(self.pieces())

    def save(self, path: str | os.PathLike[str]) -> None:
        """As one file, which `pgengine.load` opens."""
        with Path(path).open("wb") as file:
            file.writelines(self.pieces())

    def save_pretrained(self, path: str | os.PathLike[str]) -> None:
        """As a folder, which `from_pretrained` opens."""
        Path(path).mkdir(parents=True, exist_ok=True)
        for name, content in folder.members(map(bytes, self.pieces())):
            with (Path(path) / Path(name).name).open("wb") as file:
                file.writelines(content)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        header, arrays = archive.unpack(KIND, data)
        try:
            info = validate(TextPolicyInfo, header)
        except InvalidInput as error:
            raise InvalidFile(f"the file does not hold a valid language model: {error}") from None
        files = {name: array.tobytes() for name, array in section("files", arrays).items()}
        return cls(info, files, section("weights", arrays))
