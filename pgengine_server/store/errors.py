"""The ways in which the store refuses."""


class NotFound(Exception):
    """No such job or policy."""


class Conflict(Exception):
    """The request does not fit the state that the job is in."""


class Full(Exception):
    """Too much work is waiting already."""


class Unavailable(Exception):
    """The database or a worker is away; the same request may work later."""


class Fenced(Exception):
    """The job is no longer this worker's: it was cancelled, deleted or given to another."""
