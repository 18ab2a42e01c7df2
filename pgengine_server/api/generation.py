"""Text from language models."""

from fastapi import APIRouter

router = APIRouter()
