"""The ways in which the engine refuses or fails."""

from dataclasses import dataclass, replace
from typing import Self


@dataclass(frozen=True)
class Problem:
    """One fault in some input. `field` is a dotted path; `suggestion` is the nearest valid name."""

    field: str
    message: str
    suggestion: str | None = None

    def __str__(self) -> str:
        place = f"{self.field}: " if self.field else ""
        hint = f" (did you mean '{self.suggestion}'?)" if self.suggestion else ""
        return f"{place}{self.message}{hint}"


class InvalidInput(ValueError):
    """A request or query that cannot be carried out as given."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = list(problems)

    @classmethod
    def of(cls, field: str, message: str, suggestion: str | None = None) -> Self:
        return cls(Problem(field, message, suggestion))

    def within(self, parent: str) -> Self:
        """The same problems, as seen from the object that holds their fields."""
        return type(self)(*(replace(each, field=f"{parent}.{each.field}".rstrip(".")) for each in self.problems))

    def __str__(self) -> str:
        return "; ".join(map(str, self.problems))


class InvalidFile(ValueError):
    """A policy or trainer state that is cut off, altered, or from a newer release."""


class Diverged(ArithmeticError):
    """A quantity became NaN or infinite. The trainer fills in `step`."""

    def __init__(self, quantity: str, step: int = 0) -> None:
        super().__init__(quantity)
        self.quantity = quantity
        self.step = step

    def __str__(self) -> str:
        return f"the {self.quantity} became NaN or infinite at step {self.step}"


class Stalled(Exception):
    """An outside service keeps a run from going on. Whatever raises it leaves its state as it was."""
