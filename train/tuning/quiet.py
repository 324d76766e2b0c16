"""Keeping a search's log to a line for each trial."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def only_warnings(logger_name: str) -> Iterator[None]:
    logger = logging.getLogger(logger_name)
    level_before = logger.level
    logger.setLevel(max(logging.WARNING, logger.getEffectiveLevel()))
    try:
        yield
    finally:
        logger.setLevel(level_before)
