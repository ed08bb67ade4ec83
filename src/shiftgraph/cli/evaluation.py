"""The commands that measure the quality of a model, a method or some labels."""

import json
import sys
from typing import Annotated, Any

from typer import Argument, Option

import shiftgraph as sg
from shiftgraph.cli import options
from shiftgraph.cli.files import load_model, validate_csv_output, write_table
from shiftgraph.cli.read_options import add_read_options
from shiftgraph.defaults import DEFAULT_METHOD


@add_read_options
def evaluate(
    model: options.ModelDirectory,
    data: options.Data,
    as_json: options.JsonFlag = False,
    domain: options.DomainOverride = None,
    device: options.Device = None,
    **read_options: Any,
) -> None:
    """Score a model on labelled images that it was not trained on."""
    from shiftgraph.cli.text.metrics import describe_evaluation

    result = load_model(model, device).evaluate(data, domain, **read_options)
    print(json.dumps(result, indent=1) if as_json else describe_evaluation(result))


@add_read_options
def crossval(
    data: options.Data,
    by: Annotated[
        str, Option(metavar="group|site", help="Leave out some groups, or a whole site, in turn.")
    ] = "group",
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="A CSV file for each image's prediction."),
    ] = None,
    as_json: options.JsonFlag = False,
    folds: Annotated[int, Option(min=2, help="The number of folds for --by group.")] = 5,
    method: Annotated[str, Option(metavar="NAME", help="As in `fit`.")] = DEFAULT_METHOD,
    settings: options.Settings = None,
    encoder: options.EncoderName = None,
    image_size: options.ImageSize = None,
    seed: options.Seed = None,
    domain: options.DefaultDomain = None,
    device: options.Device = None,
    **read_options: Any,
) -> None:
    """Cross-validate: predict each image with a model that was fitted without it."""
    from shiftgraph.cli.text.metrics import describe_cross_validation
    from shiftgraph.methods.registry import create_method

    validate_csv_output(output)
    options.allow_local_methods([method])
    result = sg.crossval(
        data,
        by,
        folds=folds,
        method=create_method(method, options.parse_settings(settings), seed),
        encoder=encoder,
        image_size=image_size,
        domain=domain,
        device=device,
        **read_options,
    )
    predictions = result.pop("predictions")
    if output is not None:
        write_table(predictions, output)
        print(f"Wrote {output}, with {len(predictions):,} held-out predictions.", file=sys.stderr)
    print(json.dumps(result, indent=1) if as_json else describe_cross_validation(result))


@add_read_options
def report(
    model: options.ModelDirectory,
    data: options.Data,
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="An HTML file.")],
    no_images: Annotated[bool, Option("--no-images", help="Leave out the thumbnails.")] = False,
    examples: Annotated[
        str | None, Option(metavar="DATA", help="The training data, to show similar images from.")
    ] = None,
    domain: options.DomainOverride = None,
    device: options.Device = None,
    **read_options: Any,
) -> None:
    """Write one HTML page with a model's accuracy, its errors and any drift."""
    sg.write_report(
        load_model(model, device),
        data,
        output,
        name=model,
        thumbnails=not no_images,
        examples=examples,
        domain=domain,
        **read_options,
    )
    print(f"Wrote {output}." + ("" if no_images else " It contains thumbnails of your images."))


@add_read_options
def label_issues(
    data: options.Data,
    output: options.CsvOutput = None,
    encoder: options.EncoderName = None,
    image_size: options.ImageSize = None,
    domain: options.DefaultDomain = None,
    device: options.Device = None,
    **read_options: Any,
) -> None:
    """Rank labelled images by the probability that their label is wrong, as CSV."""
    from shiftgraph.cli.text.predictions import describe_label_issues

    validate_csv_output(output)
    issues = sg.doubtful_labels(
        data, encoder=encoder, image_size=image_size, domain=domain, device=device, **read_options
    )
    write_table(issues, output)
    print(describe_label_issues(issues, output), file=sys.stderr)


@add_read_options
def benchmark(
    protocol: Annotated[
        str, Argument(help="Such as field, defects, office-caltech or custom. See the docs.")
    ],
    data: options.Data,
    method: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="A method or package.module:Class. Repeatable."),
    ] = None,
    encoder: options.EncoderName = None,
    image_size: options.ImageSize = None,
    case: Annotated[
        list[str] | None,
        Option(help="Only this missing rate (75), setting (2S1T) or task. Repeatable."),
    ] = None,
    seeds: Annotated[int | None, Option(min=1, help="Default: the protocol's.")] = None,
    unlabelled: Annotated[
        bool, Option("--unlabelled", help="Also give `fit` the test images, without labels.")
    ] = False,
    study: Annotated[
        str | None, Option(metavar="NAME", help="A paper's ablations: association-graph or degaa.")
    ] = None,
    settings: options.Settings = None,
    fine_tune: options.FineTune = False,
    as_json: options.JsonFlag = False,
    device: options.Device = None,
    **read_options: Any,
) -> None:
    """Compare methods on a published protocol, or by masking classes in your own data."""
    from shiftgraph.benchmark import format_result, run_benchmark

    options.allow_local_methods(method or [])
    result = run_benchmark(
        protocol,
        data,
        methods=method,
        encoder=encoder,
        image_size=image_size,
        cases=case,
        seeds=seeds,
        unlabelled=unlabelled,
        study=study,
        settings=options.parse_settings(settings),
        fine_tune=fine_tune,
        device=device,
        **read_options,
    )
    print(json.dumps(result, indent=1) if as_json else format_result(result))
