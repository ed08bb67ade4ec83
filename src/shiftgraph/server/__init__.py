"""The HTTP inference server."""

import os
from collections.abc import Callable

from shiftgraph.errors import ShiftgraphError

TOKEN_VARIABLE = "SHIFTGRAPH_TOKEN"
DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000
DEFAULT_KEEP_MEGABYTES = 1000


def serve(
    model: str | os.PathLike[str],
    *,
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    keep: str | os.PathLike[str] | None = None,
    keep_megabytes: float = DEFAULT_KEEP_MEGABYTES,
    device: str | None = None,
    on_ready: Callable[[str], object] = print,
) -> None:
    """Serve predictions until Ctrl-C or SIGTERM, and then finish the requests in progress.

    Args:
        model: A saved model's directory. It is reloaded whenever another model is saved there.
        host: The address to listen on. Any but loopback requires a token in SHIFTGRAPH_TOKEN.
        port: The port to listen on. 0 chooses a free one.
        keep: A directory that receives the images that are `unknown` or marked for review.
        keep_megabytes: The maximum size of that directory.
        device: Where the encoder runs, as in `embed`.
        on_ready: Called with the URL once the model is loaded and the server is listening.

    Raises:
        ShiftgraphError: The address, `model` or `keep` cannot be used, or the token is missing.
    """
    # The imports are local because `--help` imports this module for its defaults, and so that an
    # invalid address fails before the slow ones.
    from shiftgraph.utils import http_server

    token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
    with http_server.bind_socket(host, port) as listener:
        is_loopback = http_server.is_loopback(listener)
        if not is_loopback and token is None:
            raise ShiftgraphError(
                f"Other machines can reach {host}, so it needs a token. Set {TOKEN_VARIABLE} to a "
                "long random string, and have clients send it as a Bearer token."
            )
        import scipy.linalg  # noqa: F401 (loads SciPy's BLAS, so that the limit below covers it)
        from threadpoolctl import threadpool_limits

        from shiftgraph.server.image_capture import ImageCapture
        from shiftgraph.server.inference_service import InferenceService
        from shiftgraph.server.routes import create_app

        capture = None if keep is None else ImageCapture(keep, keep_megabytes)
        # The batcher assigns every core to the encoder, which spinning BLAS threads would slow.
        with threadpool_limits(1, "blas"), InferenceService(model, device, capture) as service:
            http_server.run_server(create_app(service, token, is_loopback), listener, on_ready)
