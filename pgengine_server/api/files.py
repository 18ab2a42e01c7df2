"""How a file is described and handed out."""

from typing import Any

BYTES = "application/octet-stream"


def binary(media_type: str = BYTES) -> dict[str, Any]:
    """Its `content`, for the OpenAPI description."""
    return {media_type: {"schema": {"type": "string", "format": "binary"}}}


def attachment(file_name: str) -> dict[str, str]:
    """The header of a download. The name is ours, never a user's."""
    return {"Content-Disposition": f'attachment; filename="{file_name}"'}
