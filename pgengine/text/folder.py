"""A language model's file as a zip of the folder that `from_pretrained` opens, made as the file streams by."""

import io
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

from pgengine import archive


class _Outlet(io.RawIOBase):
    def __init__(self) -> None:
        self.written: list[bytes] = []

    def write(self, data: Any) -> int:
        self.written.append(bytes(data))
        return len(data)


def members(chunks: Iterable[bytes]) -> Iterator[tuple[str, Iterator[bytes]]]:
    """Each file's name and content, which must be read before the next file is asked for."""
    source, held = iter(chunks), memoryview(b"")

    def take(count: int) -> Iterator[bytes]:
        nonlocal held
        while count:
            held = held or memoryview(next(source))
            part, held = held[:count], held[count:]
            count -= len(part)
            yield bytes(part)

    length = b"".join(take(8))
    index = archive.index_of(length + b"".join(take(int.from_bytes(length, "little"))))
    # Wider numbers come first in an archive, so the weights keep their offsets and the files follow.
    weights = {name.removeprefix("weights."): entry for name, entry in index.items() if name.startswith("weights.")}

    def safetensors() -> Iterator[bytes]:
        yield archive.opening({"__metadata__": {"format": "pt"}, **weights})
        yield from take(max(entry["data_offsets"][1] for entry in weights.values()))

    yield "adapter_model.safetensors" if "files.adapter_config.json" in index else "model.safetensors", safetensors()
    for name, entry in index.items():
        if name.startswith("files."):
            yield name.removeprefix("files."), take(entry["shape"][0])


def zipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    outlet = _Outlet()
    with zipfile.ZipFile(outlet, "w") as folder:
        for name, content in members(chunks):
            with folder.open(name, "w", force_zip64=True) as file:
                for part in content:
                    file.write(part)
                    yield from outlet.written
                    outlet.written.clear()
    yield from outlet.written
