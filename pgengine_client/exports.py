"""Moving policies out and in."""

from pgengine_client.connection import Connection


class Exports(Connection):
    pass
