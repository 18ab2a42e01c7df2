"""Delivers webhooks, a thread for each that has news, so that a slow receiver holds up only its own."""

import asyncio
import logging
import ssl
import threading
from datetime import UTC, datetime
from functools import cache

import httpx
import orjson
import standardwebhooks

from pgengine.errors import InvalidInput
from pgengine_server import outgoing
from pgengine_server.settings import Settings
from pgengine_server.store import Database, NotFound, Unavailable, webhooks
from pgengine_server.store.webhooks import Delivery, Webhook

log = logging.getLogger(__name__)

ATTEMPT_SECONDS = 15
_CLAIM_SECONDS = 60


class Courier:
    def __init__(self, db: Database, settings: Settings, stopping: threading.Event) -> None:
        self._db, self._settings, self._stopping = db, settings, stopping
        self._threads: dict[str, threading.Thread] = {}
        self._lock = threading.Lock()

    def look(self) -> None:
        """Start on what is due, and return at once."""
        due = webhooks.due(self._db)
        with self._lock:
            self._threads = {name: thread for name, thread in self._threads.items() if thread.is_alive()}
            for name in (name for name in due if name not in self._threads):
                # An attempt that a shutdown cuts off is made again when its claim runs out.
                self._threads[name] = threading.Thread(target=self.deliver, args=(name,), daemon=True)
                self._threads[name].start()

    def deliver(self, webhook_id: str) -> None:
        """All that is due for this webhook."""
        try:
            webhook = webhooks.get(self._db, webhook_id)
            while not self._stopping.is_set() and (delivery := webhooks.claim(self._db, webhook_id, _CLAIM_SECONDS)):
                if error := asyncio.run(self._attempt(webhook, delivery)):
                    log.warning("%s to %s, attempt %d: %s", delivery.id, webhook_id, delivery.attempts, error)
                webhooks.settle(self._db, delivery, error)
        except NotFound:
            return
        except Unavailable as error:
            log.warning("%s", error)

    async def _attempt(self, webhook: Webhook, delivery: Delivery) -> str | None:
        """What went wrong, in words that hold nothing of the URL's path or of the answer, whose body is never read."""
        body, now = orjson.dumps(delivery.payload), datetime.now(UTC)
        headers = {
            "User-Agent": "pgengine",
            "webhook-id": delivery.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": standardwebhooks.Webhook(webhook.secret).sign(delivery.id, now, body),
        }
        try:
            # httpx's own timeouts are for each read, and so would never end an answer that drips.
            async with (
                asyncio.timeout(ATTEMPT_SECONDS),
                httpx.AsyncClient(verify=_certificates(), trust_env=False, timeout=None) as client,
                outgoing.post(client, webhook.url, self._settings.outgoing_hosts, body, headers) as response,
            ):
                return None if response.is_success else f"answered {response.status_code}"
        except TimeoutError:
            return f"no answer within {ATTEMPT_SECONDS:g} seconds"
        except InvalidInput as error:
            return error.problems[0].message
        except httpx.ConnectError as error:
            return f"could not connect: {error}"
        except Exception as error:  # whatever it is, the attempt has to count
            return f"no valid answer: {type(error).__name__}"


@cache
def _certificates() -> ssl.SSLContext:
    """SSL_CERT_FILE is obeyed, though proxies in the environment are not."""
    return httpx.create_ssl_context()
