"""Logged decisions and their rewards."""

from fastapi import APIRouter

router = APIRouter()
