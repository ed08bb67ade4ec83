"""A thread that runs one job whenever it is triggered."""

import time
from collections.abc import Callable
from threading import Event, Thread

from shiftgraph.errors import ShiftgraphError
from shiftgraph.utils.progress import logger

RETRY_INTERVAL_SECONDS = 5.0


class BackgroundWorker:
    """Triggers that arrive during a run coalesce into one more run. A failed run is retried.

    Attributes:
        error_message: Why the latest run failed, or None.
    """

    def __init__(
        self, description: str, job: Callable[[], object], cooldown_ratio: float = 0
    ) -> None:
        """Start the thread.

        Args:
            description: A verb phrase that completes "Could not ...".
            job: The function to run.
            cooldown_ratio: The pause after a run, as a multiple of that run's duration.
        """
        self.error_message: str | None = None
        self._description = description
        self._job = job
        self._cooldown_ratio = cooldown_ratio
        self._trigger_event = Event()
        self._stop_event = Event()
        self._is_running = False
        self._thread = Thread(target=self._run_loop, name=description, daemon=True)
        self._thread.start()

    @property
    def is_busy(self) -> bool:
        """Whether a run is due or in progress. A worker that keeps failing is not busy."""
        return self.error_message is None and (self._trigger_event.is_set() or self._is_running)

    def trigger(self) -> None:
        self._trigger_event.set()

    def stop(self) -> None:
        """End the thread, and wait for any run in progress."""
        self._stop_event.set()
        self._trigger_event.set()
        self._thread.join()

    def run_job(self) -> None:
        """Run the job in the calling thread. A failure is logged and stored, never raised."""
        try:
            self._job()
        except Exception as error:  # The labels are already saved, so labelling can continue.
            message = f"Could not {self._description}. {str(error) or type(error).__name__}"
            if message != self.error_message:
                is_expected = isinstance(error, ShiftgraphError | OSError)
                logger.warning("%s", message, exc_info=not is_expected)
            self.error_message = message
        else:
            self.error_message = None

    def _run_loop(self) -> None:
        while True:
            self._trigger_event.wait(RETRY_INTERVAL_SECONDS if self.error_message else None)
            self._is_running = True
            self._trigger_event.clear()
            if self._stop_event.is_set():
                return
            start_time = time.monotonic()
            self.run_job()
            self._is_running = False
            if self._stop_event.wait(self._cooldown_ratio * (time.monotonic() - start_time)):
                return
