"""Prompts for a language model, with or without a reference text for each."""

import hashlib
import re
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import orjson
from numpy.typing import NDArray

from pgengine import archive
from pgengine.datasets.columns import Table, refusal
from pgengine.errors import InvalidInput
from pgengine.validation import Model

KIND = "prompts"
_MOST_CHARACTERS = 100_000
_BYTES_PER_ROW = 128  # what Python's strings add
_Rows = NDArray[np.int64]


class PromptsInfo(Model):
    type: Literal["prompts"] = "prompts"
    rows: int
    prompt_column: str
    reference_column: str | None
    ignored_columns: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Prompts:
    info: PromptsInfo
    prompts: list[str]
    references: list[str] | None
    lines: _Rows
    """Where each row was in its file."""

    def reference(self, row: int) -> str | None:
        return self.references[row] if self.references else None

    def split(self, held_out: float) -> tuple[_Rows, _Rows, _Rows]:
        """Rows to train on, to pick the best checkpoint by, and to score it on.

        A prompt's hash decides, so its copies stay together and no job evaluates on what an earlier one learnt.
        """
        digests = b"".join(hashlib.blake2b(each.encode(), digest_size=8).digest() for each in self.prompts)
        distinct, ranks = np.unique(np.frombuffer(digests, "<u8"), return_inverse=True)
        rows = ranks.argsort(kind="stable")
        if not held_out:
            return rows, rows, rows
        held = min(max(2, round(held_out * len(distinct))), len(distinct) - 1)
        kept, ranks = ranks[rows] < held, ranks[rows]
        return rows[~kept], rows[kept & (ranks % 2 == 0)], rows[kept & (ranks % 2 == 1)]

    def to_bytes(self) -> bytes:
        texts = np.frombuffer(orjson.dumps([self.prompts, self.references]), np.uint8)
        return archive.pack(KIND, self.info.model_dump(mode="json"), {"texts": texts, "lines": self.lines})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        header, arrays = archive.unpack(KIND, data)
        prompts, references = orjson.loads(arrays["texts"].data)
        return cls(PromptsInfo.model_validate(header), prompts, references, arrays["lines"])


def gather(table: Table, max_bytes: int) -> Prompts:
    names, roles, chunks = table
    columns: dict[int, list[str]] = {index: [] for index in roles.used}
    all_lines, size = list[int](), 0
    for lines, cells in chunks:
        all_lines += lines
        for index, texts in columns.items():
            texts += (_text(cell, names[index].strip(), line) for line, cell in zip(lines, cells[index], strict=True))
            size += sum(len(text.encode()) + _BYTES_PER_ROW for text in texts[-len(lines) :])
        if size > max_bytes:
            raise refusal(lines[-1], f"the dataset passes the limit of {max_bytes} bytes")
    if not all_lines:
        raise InvalidInput.of("", "the file has a header but no rows")
    prompts, *references = columns.values()
    if len(names) == 1 and re.match(r'"?prompt"?[,;\t|]\S', prompts[0], re.IGNORECASE):
        raise refusal(all_lines[0], "this looks like the header, but the title above it was taken for one; remove that")
    info = PromptsInfo(
        rows=len(prompts),
        prompt_column=names[roles.observation[0]].strip(),
        reference_column=names[roles.action[0]].strip() if references else None,
        ignored_columns=tuple(
            name.strip() for index, name in enumerate(names) if name.strip() and index not in columns
        ),
    )
    return Prompts(info, prompts, references[0] if references else None, np.array(all_lines))


def _text(cell: Any, name: str, line: int) -> str:
    text = str(cell) if type(cell) in (int, float) else cell
    if text is None or (isinstance(text, str) and not text.strip()):
        raise refusal(line, f"{name} is empty")
    if not isinstance(text, str):
        raise refusal(line, f"{name} must be one text; apply any chat template first")
    if len(text) > _MOST_CHARACTERS:
        raise refusal(line, f"{name} has more than {_MOST_CHARACTERS:,} characters")
    return text
