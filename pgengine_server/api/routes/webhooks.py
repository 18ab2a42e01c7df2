"""Webhooks: addresses that are told when a job ends."""

from datetime import datetime
from typing import Any, get_args

from fastapi import APIRouter, Request, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from pgengine.validation import Model
from pgengine_server import outgoing
from pgengine_server.api.openapi import takes
from pgengine_server.api.problems import documented
from pgengine_server.api.resources import Cursor, Limit, Page, Resource
from pgengine_server.api.services import UseServices
from pgengine_server.store import webhooks
from pgengine_server.store.webhooks import DeliveryStatus, EventType

router = APIRouter(tags=["webhooks"])


class WebhookRequest(Model):
    url: str = Field(max_length=2000)
    """On a host in PGENGINE_OUTGOING_HOSTS."""
    events: list[EventType] = Field(default=list(get_args(EventType)), min_length=1, max_length=10)
    name: str | None = Field(default=None, max_length=200)
    """A label for people."""


class Webhook(Resource):
    id: str
    name: str | None
    url: str
    events: list[EventType]
    created_at: datetime


class NewWebhook(Webhook):
    secret: str
    """Verifies the signatures. It is not shown again."""


class Delivery(Resource):
    id: str
    """The `webhook-id` header of each attempt."""
    payload: dict[str, Any]
    status: DeliveryStatus
    attempts: int
    error: str | None
    """Of the last attempt."""
    created_at: datetime
    last_attempt_at: datetime | None
    next_attempt_at: datetime | None


class WebhookPage(Page[Webhook]):
    pass


class DeliveryPage(Page[Delivery]):
    pass


@router.post(
    "/v1/webhooks",
    status_code=201,
    **takes(WebhookRequest, {"Failures": {"url": "https://example.com/hook", "events": ["job.failed"]}}, 409),
)
async def create_webhook(request: Request, response: Response, services: UseServices) -> NewWebhook:
    """Have a URL told of each job that ends from now on, signed as Standard Webhooks."""
    wanted = await services.bodies.options(request, WebhookRequest)
    outgoing.checked(wanted.url, services.settings.outgoing_hosts, "url")
    made = await run_in_threadpool(webhooks.create, services.db, wanted.url, wanted.events, wanted.name)
    response.headers.update({"Location": f"/v1/webhooks/{made.id}", "Cache-Control": "no-store"})
    return NewWebhook.model_validate(made)


@router.get("/v1/webhooks")
def list_webhooks(services: UseServices) -> WebhookPage:
    """Newest first."""
    return WebhookPage(data=[Webhook.model_validate(each) for each in webhooks.every(services.db)])


@router.get("/v1/webhooks/{webhook_id}", responses=documented(404))
def get_webhook(webhook_id: str, services: UseServices) -> Webhook:
    """Without its secret."""
    return Webhook.model_validate(webhooks.get(services.db, webhook_id))


@router.delete("/v1/webhooks/{webhook_id}", status_code=204, responses=documented(404))
def delete_webhook(webhook_id: str, services: UseServices) -> None:
    """With its log, and what has not yet been delivered."""
    webhooks.delete(services.db, webhook_id)


@router.post("/v1/webhooks/{webhook_id}/ping", status_code=202, responses=documented(404))
def ping_webhook(webhook_id: str, services: UseServices) -> Delivery:
    """Queue a message of type `ping`, to try the receiver out."""
    return Delivery.model_validate(webhooks.ping(services.db, webhook_id))


@router.get("/v1/webhooks/{webhook_id}/deliveries", responses=documented(404))
def list_deliveries(webhook_id: str, services: UseServices, limit: Limit = 100, cursor: Cursor = None) -> DeliveryPage:
    """Newest first: all that are pending, and the last 200 others."""
    page = webhooks.log(services.db, webhook_id, limit=limit, cursor=cursor)
    return DeliveryPage.model_validate(page)
