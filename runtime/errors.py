"""The errors that a user can cause and mend."""

import difflib
from collections.abc import Iterable

RESUMABLE = 75  # EX_TEMPFAIL: the exit code after which a scheduler should run the same command again


class SagehopError(Exception):
    """A fault in the data or the settings. The command line prints it and exits with `exit_code`."""

    exit_code = 2


class InputError(SagehopError, ValueError):
    """Data, a setting or a path that cannot be used."""


class BusyError(InputError):
    """Another live job holds the folder. The same command works once that has ended."""

    exit_code = RESUMABLE


class DivergedError(SagehopError, FloatingPointError):
    """Training produced a number that is not finite."""


class RankLostError(Exception):
    """Another process of the job has died or stopped answering. The command line prints it and exits with 1."""

    exit_code = 1

    def __str__(self) -> str:
        return f"Lost a rank of this job. The same command goes on from the last checkpoint. ({self.args[0]})"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that names the known word that `word` is near to, or if there is none, all of them."""
    choices = list(known)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0.75)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"There are: {', '.join(choices)}."
