"""Things the user should know that stop nothing. They go to the `ecn` logger, so to standard error."""

import logging
from functools import lru_cache

logger = logging.getLogger("ecn")


def notify(message: str) -> None:
    logger.warning("%s", message)


@lru_cache(maxsize=256)
def notify_once(message: str) -> None:
    notify(message)
