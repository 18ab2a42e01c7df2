"""The Python client of a pgengine server."""

from pgengine_client.client import Client
from pgengine_client.errors import ApiError, ClientError, JobFailed, Unreachable
from pgengine_client.experiments import Comparison, Experiment, ExperimentFailed, Summary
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
