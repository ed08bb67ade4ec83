"""A logging filter that limits the rate of repeated messages."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Lock


@dataclass
class _CallSiteState:
    last_emit_time: float
    suppressed_count: int = 0


class RateLimitFilter(logging.Filter):
    """Passes one record per `interval_seconds` from each line of code.

    Records are matched by call site and not by text, because a client can vary the text. The next
    record that passes states how many were suppressed.
    """

    def __init__(
        self, interval_seconds: float = 60, clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__()
        self._interval_seconds = interval_seconds
        self._clock = clock
        self._lock = Lock()
        self._states: dict[tuple[str, int], _CallSiteState] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        call_site, now = (record.pathname, record.lineno), self._clock()
        with self._lock:
            state = self._states.get(call_site)
            if state is not None and now - state.last_emit_time < self._interval_seconds:
                state.suppressed_count += 1
                return False
            self._states[call_site] = _CallSiteState(now)
        if state is not None and state.suppressed_count:
            suffix = f"(similar messages suppressed: {state.suppressed_count:,})"
            record.msg, record.args = f"{record.getMessage()} {suffix}", None
        return True


@contextmanager
def limit_log_rate(logger_names: Iterable[str]) -> Iterator[None]:
    """Apply a `RateLimitFilter` to the named loggers until the block ends."""
    rate_limit = RateLimitFilter()
    loggers = [logging.getLogger(name) for name in logger_names]
    for logger in loggers:
        logger.addFilter(rate_limit)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(rate_limit)
