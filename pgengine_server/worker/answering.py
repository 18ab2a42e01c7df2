"""What an inference worker answers with."""

from typing import NamedTuple

from pgengine_server.settings import Settings
from pgengine_server.store import Database
from pgengine_server.store.policy_cache import PolicyCache


class Answering(NamedTuple):
    db: Database
    settings: Settings
    policies: PolicyCache
