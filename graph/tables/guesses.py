"""Columns that were chosen with no flag, and the refusals that may follow from a wrong choice."""

from collections.abc import Sequence
from typing import NamedTuple

from sagehop.graph.tables.names import shown
from sagehop.runtime import InputError

BY_NAME = "because of its name"
BY_NAMES = "because of their names"
BY_PLACE = "because of its place"
BY_VALUES = "because of its values"
AS_IN_THE_RUN = "because it was that in the run's table"


class Choice(NamedTuple):
    """A column by its place. `reason` says why it was guessed, and is None if a flag names it."""

    column: int
    reason: str | None

    def guess(self, title: str, role: str) -> list[str]:
        """The sentence that names it, if it was guessed."""
        return [taken_as([title], role, self.reason)] if self.reason else []


class Finding(NamedTuple):
    """A better column, in words. `overrules_a_guess` is false if a flag had named the worse one."""

    text: str
    overrules_a_guess: bool


class Mismatch(InputError):
    """Ids that are faulty, or match no node. `cure` holds only if the right columns were taken for them.

    `guesses` are sentences on any guess but the id's that it may follow from.
    """

    def __init__(self, fact: str, cure: str = "", guesses: Sequence[str] = ()) -> None:
        super().__init__(f"{fact} {cure}".strip())
        self.fact = fact
        self.guesses = guesses


def taken_as(titles: Sequence[str], role: str, reason: str) -> str:
    """The sentence that names a guess."""
    verb = "was" if len(titles) == 1 else "were"
    return f"{' and '.join(map(shown, titles))} {verb} taken as {role} {reason}."
