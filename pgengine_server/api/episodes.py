"""Watching a policy play, and reading a finite one state by state."""

from fastapi import APIRouter

router = APIRouter()
