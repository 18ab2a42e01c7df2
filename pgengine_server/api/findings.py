"""What a job's curves say, in plain words."""

from fastapi import APIRouter

router = APIRouter()
