"""Experiments."""

from pgengine_client.connection import Connection


class Experiments(Connection):
    pass
