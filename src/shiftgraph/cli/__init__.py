"""The `shiftgraph` command: parse arguments, call the Python API, print."""

import atexit
import errno
import gc
import io
import logging
import os
import sys

from shiftgraph.errors import ShiftgraphError

# A shell reports 128 + the signal number for a process that a signal ended.
_SIGINT_EXIT_CODE = 130
_SIGPIPE_EXIT_CODE = 141


def main() -> None:
    """Run the command in `sys.argv`. An expected failure exits with one message, no traceback."""
    # Imports allocate very many long-lived objects. Scanning them for reference cycles, during
    # the imports and again at exit, would take a third of a short command's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    try:
        _run_app()
    except KeyboardInterrupt:
        sys.exit(_SIGINT_EXIT_CODE)
    except OSError as error:
        if _is_closed_pipe(error):
            # Python flushes stdout again at exit, which would report the same closed pipe.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(_SIGPIPE_EXIT_CODE)
        path = f" {error.filename}" if error.filename else ""
        sys.exit(f"Error: cannot use{path}: {error.strerror or error}. Check it and try again.")


def _run_app() -> None:
    from shiftgraph.cli.app import app
    from shiftgraph.cli.messages import TranslatingFormatter, translate_message

    handler = logging.StreamHandler()
    handler.setFormatter(TranslatingFormatter())
    logger = logging.getLogger("shiftgraph")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Class names may be in any script, and file names need not be valid UTF-8.
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        app(prog_name="shiftgraph")
    except ShiftgraphError as error:
        sys.exit(f"Error: {translate_message(str(error))}")
    finally:
        sys.stdout.flush()


def _is_closed_pipe(error: OSError) -> bool:
    # Windows reports a write to a closed pipe as EINVAL.
    is_windows_pipe_error = (
        sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None
    )
    return isinstance(error, BrokenPipeError) or is_windows_pipe_error
