"""Which of a file's columns hold what."""

import codecs
import re
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from pgengine.datasets.layout import Guess
from pgengine.errors import InvalidInput
from pgengine.spaces import Space
from pgengine.validation import Model, nearest

ROWS_AT_ONCE = 256  # few enough to be gone before the garbage collector looks at them
_STEMS = {"observation": "observations?|obs|states?|s|o", "action": "actions?|act|a"}
_EXTRAS = {
    **dict.fromkeys(("reward", "rewards", "rew"), "reward"),
    **dict.fromkeys(("terminated", "terminal", "terminals", "terminations"), "terminated"),
    **dict.fromkeys(("truncated", "truncations", "timeouts"), "truncated"),
    **dict.fromkeys(("done", "dones"), "done"),
    **dict.fromkeys(("episode", "episode_id"), "episode"),
}
_REFERENCES = ("completion", "target", "answer", "response")
_MOST_LISTED = 30


def _text_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError("unknown encoding; Excel on Windows mostly writes cp1252") from None
    if codecs.lookup(name).name in ("idna", "punycode", "utf-7", "unicode-escape", "raw-unicode-escape"):
        raise ValueError("not an encoding of files")
    return name


_Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda names: names.split(",") if isinstance(names, str) else names)
]
_Stated = Annotated[
    Annotated[Guess, Tag("<word>")] | Annotated[Space, Tag("<space>")],
    Discriminator(lambda value: "<word>" if isinstance(value, str) else "<space>"),
]


class ReadOptions(Model):
    """For what a file does not say plainly."""

    observation: _Names = ()
    """The columns that make an observation, in order."""
    action: _Names = ()
    prompt: str | None = None
    """The column of a language model's prompts. One that is named so makes the file a set of prompts."""
    reference: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: Annotated[str, Field(max_length=40), AfterValidator(_text_encoding)] | None = None
    observation_space: _Stated | None = None
    action_space: _Stated | None = None


class Roles(NamedTuple):
    """Columns by their position."""

    observation: list[int]
    action: list[int]
    extras: dict[str, int]
    text: bool = False
    """Whether the observation is a prompt, and any action its reference."""

    @property
    def used(self) -> list[int]:
        return [*self.observation, *self.action, *self.extras.values()]


class Table(NamedTuple):
    names: list[str]
    roles: Roles
    chunks: Iterator[tuple[list[int], Sequence[Sequence[Any]]]]
    """Some rows' line numbers, and their cells by column."""


def refusal(line: int, message: str, field: str = "") -> InvalidInput:
    return InvalidInput.of(field, f"line {line}: {message}")


def assign(names: Sequence[str], line: int, options: ReadOptions) -> Roles:
    """A column is an observation's or an action's only if it is named so, in the file or in the options."""
    keys = [_key(name) for name in names]
    if options.prompt or options.reference or ("prompt" in keys and not (options.observation or options.action)):
        return _of_text(names, keys, line, options)
    stated = {role: [_find(names, keys, line, role, name) for name in getattr(options, role)] for role in _STEMS}
    taken = {*stated["observation"], *stated["action"]}
    if len(taken) < len(options.observation) + len(options.action):
        raise InvalidInput.of("observation", "a column is named twice among observation and action")
    free = {index: key for index, key in enumerate(keys) if index not in taken}
    found = {role: stated[role] or _numbered(names, free, line, role) for role in _STEMS}
    extras = {_EXTRAS[key]: index for index, key in reversed(free.items()) if key in _EXTRAS}
    roles = Roles(found["observation"], found["action"], {name: extras[name] for name in _EXTRAS if name in extras})
    for role in ("action", "observation"):
        if not found[role]:
            used = set(roles.used)
            others = [name.strip() for index, name in enumerate(names) if keys[index] and index not in used]
            message = f"no column is named {role} or {role}_0, {role}_1, …; name yours with the option {role}"
            message += " (for text, with the option prompt)" if not any(found.values()) else ""
            raise refusal(line, f"{message}, choosing from: {','.join(others[:_MOST_LISTED]) or 'none left'}", role)
    return roles


def _of_text(names: Sequence[str], keys: list[str], line: int, options: ReadOptions) -> Roles:
    prompt = _find(names, keys, line, "prompt", options.prompt or "prompt")
    others = [key for index, key in enumerate(keys) if index != prompt]
    likely = [key for key in others if key == "reference"] or [key for key in others if key in _REFERENCES]
    wanted = [options.reference] if options.reference else likely
    if len(set(wanted)) > 1:
        raise refusal(
            line, f"any of {','.join(wanted)} may be the reference; name it with the option reference", "reference"
        )
    reference = [_find(names, keys, line, "reference", name) for name in wanted[:1]]
    if reference == [prompt]:
        raise InvalidInput.of("reference", "is the prompt's column too")
    return Roles([prompt], reference, {}, text=True)


def _key(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


def _find(names: Sequence[str], keys: list[str], line: int, role: str, wanted: str) -> int:
    found = [index for index, name in enumerate(names) if name.strip() == wanted.strip()]
    key = _key(wanted)
    found = found or [index for index, each in enumerate(keys) if each == key]
    if len(found) > 1:
        raise refusal(line, f"{len(found)} columns are named {wanted!r}", role)
    if not found:
        hint = "; the file is not UTF-8, so give its encoding, such as cp1252" if "\ufffd" in "".join(names) else ""
        raise InvalidInput.of(role, f"line {line}: no column is named {wanted!r}{hint}", nearest(wanted, names))
    return found[0]


def _numbered(names: Sequence[str], keys: dict[int, str], line: int, role: str) -> list[int]:
    """In the order of their numbers, so that obs_10 comes after obs_2."""
    pattern = re.compile(rf"({_STEMS[role]})(?:_?(\d{{1,9}}))?")
    matches = {index: match for index, key in keys.items() if (match := pattern.fullmatch(key))}
    # A single letter may stand for anything, so it counts only where no word does.
    matches = {index: match for index, match in matches.items() if len(match[1]) > 1} or matches
    order = sorted(matches, key=lambda index: int(matches[index][2] or -1))
    numbers = [int(matches[index][2] or -1) for index in order]
    in_sequence = numbers in ([-1], list(range(len(order))), list(range(1, len(order) + 1)))
    if not in_sequence or len({match[1] for match in matches.values()}) > 1:
        listed = ",".join(names[index].strip() for index in order[:_MOST_LISTED])
        message = f"the columns {listed} are not one numbered series, each number once and none left out"
        raise refusal(line, f"{message}; name those that you mean with the option {role}", role)
    return order
