"""The commands that run an application: the demo, the labelling workbench and the server."""

import os
import sys
from threading import Thread
from typing import Annotated, Any

from typer import Option

from shiftgraph import server
from shiftgraph.cli import options
from shiftgraph.cli.read_options import add_read_options
from shiftgraph.utils.atomic_write import resolve_local_directory

# With Python's default of 5 ms, a request waits that long for a background thread at each step.
_WORKBENCH_SWITCH_INTERVAL_SECONDS = 0.0005


def demo(
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="DIRECTORY", help="Keep the images and the model there."),
    ] = None,
) -> None:
    """Draw parts at three factories, fit, and compare with a pooled classifier."""
    from shiftgraph.cli.text.metrics import describe_demo
    from shiftgraph.demo import run_demo

    directory = None if output is None else resolve_local_directory(output)
    print(describe_demo(run_demo(directory), directory))


@add_read_options
def label(
    data: options.Data,
    output: Annotated[
        str,
        Option("--output", "-o", metavar="DIRECTORY", help="Where to keep the labels and model."),
    ],
    model: Annotated[
        str | None,
        Option(
            "--model",
            metavar="MODEL",
            help="Start from this model, and review the images that it marks. It is not changed.",
        ),
    ] = None,
    port: Annotated[int, Option(help="Default: any free port.", show_default=False)] = 0,
    browser: Annotated[bool, Option(help="Open the page in a browser.")] = True,
    encoder: options.EncoderName = None,
    image_size: options.ImageSize = None,
    domain: options.DefaultDomain = None,
    device: options.Device = None,
    **read_options: Any,
) -> None:
    """Label images in the browser, while a model learns from them."""
    import webbrowser

    from shiftgraph.workbench import run_workbench

    def open_page(url: str) -> None:
        print(f"The workbench is at {url}\nPress Ctrl-C to stop it.", flush=True)
        if browser and _has_display():
            Thread(target=webbrowser.open, args=(url,), daemon=True).start()

    sys.setswitchinterval(_WORKBENCH_SWITCH_INTERVAL_SECONDS)
    run_workbench(
        data,
        output,
        model=model,
        port=port,
        on_ready=open_page,
        encoder=encoder,
        image_size=image_size,
        domain=domain,
        device=device,
        **read_options,
    )


def serve(
    model: options.ModelDirectory,
    host: Annotated[
        str,
        Option(metavar="ADDRESS", help="Any address but loopback needs SHIFTGRAPH_TOKEN set."),
    ] = server.DEFAULT_HOST,
    port: Annotated[int, Option(metavar="N", help="0 is any free port.")] = server.DEFAULT_PORT,
    keep: Annotated[
        str | None,
        Option(metavar="DIRECTORY", help="Save `unknown` and `review` images there, to label."),
    ] = None,
    keep_limit: Annotated[
        float, Option(min=0, metavar="MB", help="The maximum size of that directory.")
    ] = server.DEFAULT_KEEP_MEGABYTES,
    device: options.Device = None,
) -> None:
    """Serve predictions over HTTP, reload MODEL when it changes, and detect drift."""
    server.serve(
        model,
        host=host,
        port=port,
        keep=keep,
        keep_megabytes=keep_limit,
        device=device,
        on_ready=lambda url: print(f"Serving {model} at {url} (Ctrl-C stops it)", flush=True),
    )


def _has_display() -> bool:
    """Without a display, `webbrowser` would start a text browser in this terminal."""
    variables = ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")
    return sys.platform != "linux" or any(map(os.environ.get, variables))
