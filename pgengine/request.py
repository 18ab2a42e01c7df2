"""What the requests for all kinds of job share."""

import secrets

from pydantic import Field

from pgengine.errors import InvalidInput
from pgengine.validation import Model, Seed


class Request(Model):
    name: str | None = Field(default=None, max_length=200, pattern=r"^[^\x00]*$")
    """A label for people."""
    seed: Seed | None = None
    """Drawn at random, and shown in the job, if left out."""

    def seed_or_random(self) -> int:
        return secrets.randbelow(2**31) if self.seed is None else self.seed


def check_memory(bytes_by_field: dict[str, int], limit: int) -> None:
    """Refuses a job that would need too much, in the name of the field that accounts for most of it."""
    if (total := sum(bytes_by_field.values())) > limit:
        message = f"too large: the job would need about {total / 2**30:,.1f} GiB; the limit is {limit / 2**30:,.1f} GiB"
        raise InvalidInput.of(max(bytes_by_field, key=bytes_by_field.__getitem__), message)
