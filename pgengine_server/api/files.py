"""Files as the bodies of requests and responses."""

from typing import Any

from fastapi import Request
from starlette.exceptions import HTTPException

BYTES = "application/octet-stream"


def binary(media_type: str = BYTES) -> dict[str, Any]:
    """Its `content`, for the OpenAPI description."""
    return {media_type: {"schema": {"type": "string", "format": "binary"}}}


def attachment(file_name: str) -> dict[str, str]:
    """The header of a download. The name is ours, never a user's."""
    return {"Content-Disposition": f'attachment; filename="{file_name}"'}


def require_bare(request: Request) -> None:
    if request.headers.get("content-type", "").startswith("multipart/") or "content-encoding" in request.headers:
        raise HTTPException(415, "send the file itself as the body, uncompressed, as curl --data-binary @FILE does")
