"""Webhooks: addresses that are told when a job ends."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NotRequired, TypedDict, cast

from pgengine_client.connection import Connection, path_of


class Webhook(TypedDict):
    id: str
    name: str | None
    url: str
    events: list[str]
    created_at: str
    secret: NotRequired[str]


class Delivery(TypedDict):
    id: str
    payload: dict[str, Any]
    status: Literal["pending", "delivered", "failed"]
    attempts: int
    error: str | None
    created_at: str
    last_attempt_at: str | None
    next_attempt_at: str | None


class Webhooks(Connection):
    def create_webhook(self, url: str, *, events: Sequence[str] | None = None, name: str | None = None) -> Webhook:
        """Only this answer has the `secret`."""
        request = {"url": url, "name": name} | ({} if events is None else {"events": events})
        return cast(Webhook, self._send("POST", "/v1/webhooks", request, retry=False).json())

    def webhook(self, webhook_id: str) -> Webhook:
        return cast(Webhook, self._send("GET", path_of("webhooks", webhook_id)).json())

    def webhooks(self) -> list[Webhook]:
        return list(self._pages("/v1/webhooks"))

    def delete_webhook(self, webhook_id: str) -> None:
        self._send("DELETE", path_of("webhooks", webhook_id), retry=False)

    def ping_webhook(self, webhook_id: str) -> Delivery:
        """Queue a message that tries the receiver out."""
        return cast(Delivery, self._send("POST", path_of("webhooks", webhook_id, "ping"), retry=False).json())

    def deliveries(self, webhook_id: str) -> Iterator[Delivery]:
        """Newest first."""
        return self._pages(path_of("webhooks", webhook_id, "deliveries"))
