"""Webhooks."""

from pgengine_client.connection import Connection


class Webhooks(Connection):
    pass
