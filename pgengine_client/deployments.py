"""Deployments and their decisions."""

from pgengine_client.connection import Connection


class Deployments(Connection):
    pass
