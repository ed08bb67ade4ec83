"""The workbench: a local web page for labelling images while a model learns from the labels."""

from collections.abc import Callable
from secrets import token_urlsafe
from typing import Unpack

from shiftgraph.data.options import ReadOptions
from shiftgraph.data.sources import Data
from shiftgraph.model.embedding import EncoderLike
from shiftgraph.model.model import Model
from shiftgraph.utils import http_server
from shiftgraph.utils.atomic_write import PathOrUrl
from shiftgraph.utils.progress import logger
from shiftgraph.workbench.routes import create_app
from shiftgraph.workbench.session import open_session

__all__ = ["run_workbench"]

_ACCESS_TOKEN_BYTES = 24


def run_workbench(
    data: Data,
    output: PathOrUrl,
    *,
    model: Model | PathOrUrl | None = None,
    port: int = 0,
    on_ready: Callable[[str], object] = print,
    encoder: EncoderLike = None,
    image_size: int | None = None,
    domain: str | None = None,
    folders: str | None = None,
    device: str | None = None,
    **options: Unpack[ReadOptions],
) -> None:
    """Serve the labelling page on this machine until Ctrl-C.

    Args:
        data: The images to label. Some or all may have labels already.
        output: The directory that receives workbench.sqlite, labels.csv, results.csv and the model.
        model: A model, or its directory, to start from. The page then has a queue of the images
            that it marks for review. It is not changed: `output` receives an adapted copy.
        port: The port to listen on. 0 chooses a free one.
        on_ready: Called with the page's URL, which contains an access token.
        encoder, image_size, domain, folders, device, options: As for `fit`.

    Raises:
        ShiftgraphError: The port or `output` cannot be used, or `data` cannot be read.
    """
    access_token = token_urlsafe(_ACCESS_TOKEN_BYTES)
    with (
        http_server.bind_socket(port=port) as listener,
        open_session(
            data,
            output,
            model=model,
            encoder=encoder,
            image_size=image_size,
            domain=domain,
            folders=folders,
            device=device,
            **options,
        ) as session,
    ):
        app = create_app(session, access_token)
        http_server.run_server(app, listener, lambda url: on_ready(f"{url}/{access_token}/"))
        logger.info("Your labels are saved. Updating %s.", session.output_directory.path)
