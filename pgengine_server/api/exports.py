"""Policies as ONNX, and policy files from elsewhere."""

from fastapi import APIRouter

router = APIRouter()
