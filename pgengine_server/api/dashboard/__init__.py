"""The web page: static files that use nothing but the public API."""

from importlib.util import find_spec
from pathlib import Path

from fastapi import APIRouter, Request, Response
from starlette.staticfiles import StaticFiles

router = APIRouter(include_in_schema=False)

_OWN = StaticFiles(directory=Path(__file__).parent / "static")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data:; base-uri 'none'; "
        "form-action 'none'; frame-ancestors 'none'; "
        "style-src 'self' 'unsafe-inline'"  # plotly writes styles of its own, which change with its version
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",  # kept, but checked by ETag, so that an upgrade never mixes old modules with new
}


@router.get("/")
async def get_page(request: Request) -> Response:
    return await _file(_OWN, "index.html", request)


@router.get("/dashboard/plotly.min.js")
async def get_plotly(request: Request) -> Response:
    package = find_spec("plotly")  # found and not imported, which would be slow
    assert package
    assert package.origin
    return await _file(StaticFiles(directory=Path(package.origin).parent / "package_data"), "plotly.min.js", request)


@router.get("/dashboard/{path:path}")
async def get_page_file(path: str, request: Request) -> Response:
    return await _file(_OWN, path, request)


async def _file(folder: StaticFiles, path: str, request: Request) -> Response:
    response = await folder.get_response(path, request.scope)
    response.headers.update(_HEADERS)
    return response
