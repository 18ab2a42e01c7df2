"""Experiments: several seeds, or a search."""

from fastapi import APIRouter

router = APIRouter()
