"""The Open Inference Protocol."""

from fastapi import APIRouter
from starlette.middleware import Middleware

router = APIRouter()
OUTSIDE_GUARD: list[Middleware] = []
INSIDE_GUARD: list[Middleware] = []
