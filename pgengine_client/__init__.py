"""The Python client of a pgengine server."""

from pgengine_client.client import Client
from pgengine_client.errors import ApiError, ClientError, ExperimentFailed, JobFailed, Unreachable
from pgengine_client.resources import (
    Answer,
    BatchAnswer,
    Checkpoint,
    Comparison,
    CurvePoint,
    Dataset,
    Evaluation,
    Event,
    Experiment,
    Job,
    Policy,
    Summary,
)
from pgengine_client.simulators import Simulator
from pgengine_client.webhooks import Delivery, Webhook

__all__ = [
    "Answer",
    "ApiError",
    "BatchAnswer",
    "Checkpoint",
    "Client",
    "ClientError",
    "Comparison",
    "CurvePoint",
    "Dataset",
    "Delivery",
    "Evaluation",
    "Event",
    "Experiment",
    "ExperimentFailed",
    "Job",
    "JobFailed",
    "Policy",
    "Simulator",
    "Summary",
    "Unreachable",
    "Webhook",
]
