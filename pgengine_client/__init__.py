"""The Python client of a pgengine server."""

from pgengine_client.client import Client
from pgengine_client.errors import ApiError, ClientError, JobFailed, Unreachable
from pgengine_client.resources import (
    Answer,
    BatchAnswer,
    Checkpoint,
    CurvePoint,
    Dataset,
    Evaluation,
    Event,
    Job,
    Policy,
)

__all__ = [
    "Answer",
    "ApiError",
    "BatchAnswer",
    "Checkpoint",
    "Client",
    "ClientError",
    "CurvePoint",
    "Dataset",
    "Evaluation",
    "Event",
    "Job",
    "JobFailed",
    "Policy",
    "Unreachable",
]
