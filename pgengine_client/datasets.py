"""Uploading and downloading datasets."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Unpack, cast

from pgengine_client.connection import Connection, path_of, plain
from pgengine_client.resources import Dataset, DatasetOptions


class Datasets(Connection):
    def upload_dataset(self, path: str | os.PathLike[str], **options: Unpack[DatasetOptions]) -> Dataset:
        """Upload a CSV or JSON Lines file."""
        params = {name: _parameter(value) for name, value in options.items() if value is not None}
        return cast(Dataset, self._upload("/v1/datasets", path, params, retry=False))

    def datasets(self) -> Iterator[Dataset]:
        """All datasets, newest first."""
        return self._pages("/v1/datasets")

    def dataset(self, dataset_id: str) -> Dataset:
        return cast(Dataset, self._send("GET", path_of("datasets", dataset_id)).json())

    def download_dataset(self, dataset_id: str, path: str | os.PathLike[str]) -> Path:
        """Save a dataset: as CSV if the name ends in .csv, else as JSON Lines."""
        format_ = "csv" if Path(path).suffix.lower() == ".csv" else "jsonl"
        return self._save(path_of("datasets", dataset_id, "file"), path, format=format_)

    def delete_dataset(self, dataset_id: str) -> None:
        """Jobs that learn from it are not harmed."""
        self._send("DELETE", path_of("datasets", dataset_id), retry=False)


def _parameter(value: Any) -> str:
    if isinstance(value, Mapping):
        return json.dumps(value, default=plain)
    return value if isinstance(value, str) else ",".join(value)
