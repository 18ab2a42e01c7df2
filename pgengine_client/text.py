"""Generating text."""

from pgengine_client.connection import Connection


class Text(Connection):
    pass
