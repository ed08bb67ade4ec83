"""The package's logger, and progress bars on standard error."""

import logging
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from typing import TypeVar

from tqdm import tqdm

logger = logging.getLogger("shiftgraph")
Item = TypeVar("Item")


def create_progress_bar(total: int, description: str, unit: str) -> tqdm:
    """Return a bar that appears after 2 seconds. Outside a terminal it updates every 30 seconds."""
    if total < 2 or sys.stderr is None or logger.level > logging.INFO:
        return _get_disabled_bar()
    return tqdm(
        total=total,
        desc=description,
        unit=f" {unit}",
        delay=2,
        mininterval=0.2 if sys.stderr.isatty() else 30,
        maxinterval=60,
        leave=False,
    )


def track_progress(
    items: Iterable[Item], total: int, description: str, unit: str
) -> Iterator[Item]:
    """Yield `items`, advancing a progress bar after each."""
    with create_progress_bar(total, description, unit) as bar:
        for item in items:
            yield item
            bar.update()


@cache
def _get_disabled_bar() -> tqdm:
    # Created on first use, because the first bar starts a monitor thread even if it is disabled.
    return tqdm(disable=True)
