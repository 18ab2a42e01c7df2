"""The tables, a module for each feature. Any change here needs a migration."""

from pgengine_server.store.tables import core, deployments, experiments, keys, simulators, watching, webhooks
from pgengine_server.store.tables.columns import metadata

__all__ = ["core", "deployments", "experiments", "keys", "metadata", "simulators", "watching", "webhooks"]
