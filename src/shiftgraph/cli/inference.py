"""The commands that apply a model, or set how it decides."""

import math
import sys
from typing import Annotated, Any

from typer import Exit, Option

import shiftgraph as sg
from shiftgraph.cli import options
from shiftgraph.cli.files import load_model, validate_csv_output, validate_model_output, write_table
from shiftgraph.cli.read_options import add_read_options
from shiftgraph.cli.text.models import describe_policy
from shiftgraph.errors import ShiftgraphError


@add_read_options
def predict(
    model: options.ModelDirectory,
    data: options.Data,
    domain: options.DomainOverride = None,
    output: options.CsvOutput = None,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add a p:CLASS column for each class.")
    ] = False,
    by_group: Annotated[
        bool, Option("--by-group", help="Give one row for each patient, lot or burst.")
    ] = False,
    sort_into: Annotated[
        str | None, Option(metavar="DIRECTORY", help="Also copy each image to DIRECTORY/LABEL.")
    ] = None,
    ray: options.RayAddress = None,
    device: options.Device = None,
    **read_options: Any,
) -> None:
    """Predict a class or `unknown` for each image, as CSV."""
    from shiftgraph.cli.text.predictions import describe_predictions

    validate_csv_output(output)
    predictions = load_model(model, device).predict(
        data,
        domain,
        probabilities=probabilities,
        by_group=by_group,
        sort_into=sort_into,
        ray=ray,
        **read_options,
    )
    if predictions["error"].notna().all():
        write_table(predictions, None)  # A table of errors must not replace an earlier result.
        first_error = predictions["error"].iloc[0]
        print(f"Error: no image could be read; for the first, {first_error}.", file=sys.stderr)
        raise Exit(1)
    write_table(predictions, output)
    print(describe_predictions(predictions, by_group, output, sort_into), file=sys.stderr)


@add_read_options
def explain(
    model: options.ModelDirectory,
    data: options.Data,
    output: Annotated[
        str, Option("--output", "-o", metavar="DIRECTORY", help="Where to write the heat maps.")
    ],
    examples: Annotated[
        list[str] | None,
        Option(metavar="DATA", help="The training images, to show the similar ones. Repeatable."),
    ] = None,
    domain: options.DomainOverride = None,
    device: options.Device = None,
    **read_options: Any,
) -> None:
    """Draw a heat map over each image, and write an index.html with similar labelled images."""
    from shiftgraph.report.explanation_index import write_explanations

    index_file = write_explanations(
        load_model(model, device), data, output, domain, examples, **read_options
    )
    print(f"Wrote {index_file}.")


def policy(
    model: options.ModelDirectory,
    output: options.ModelOutput,
    accuracy: Annotated[
        str | None,
        Option(metavar="FRACTION", help="The accuracy of the predictions not marked for review."),
    ] = None,
    catch: Annotated[
        list[str] | None,
        Option(
            metavar="CLASS=RECALL",
            help="The minimum recall of a class: the fraction of its images found. Repeatable.",
        ),
    ] = None,
    mix: Annotated[
        str | None, Option(metavar="even|site|FILE", help="The class prevalences to assume.")
    ] = None,
    false_unknowns: Annotated[
        str | None,
        Option(metavar="FRACTION", help="The fraction of known images that may be `unknown`."),
    ] = None,
) -> None:
    """Set accuracy or recall targets for a model, and show what they cost."""
    directory = validate_model_output(output)
    recall_targets = _parse_recall_targets(catch or [])
    old_model = load_model(model)
    new_model = old_model.with_policy(
        accuracy=None if accuracy is None else _parse_fraction_option(accuracy),
        catch=recall_targets,
        mix=mix,
        false_unknowns=None if false_unknowns is None else _parse_fraction_option(false_unknowns),
    )
    if old_model.policy is None and new_model.policy is None:
        raise ShiftgraphError("Give a target: --accuracy, --catch, --mix or --false-unknowns.")
    new_model.save(directory)
    print(describe_policy(old_model.policy, new_model.policy, directory))


@add_read_options
def count(
    model: options.ModelDirectory,
    data: options.Data,
    domain: options.DomainOverride = None,
    output: options.CsvOutput = None,
    device: options.Device = None,
    **read_options: Any,
) -> None:
    """Estimate each class's prevalence at each site, corrected for the model's errors."""
    from shiftgraph.cli.text.predictions import describe_prevalences

    validate_csv_output(output)
    prevalences = load_model(model, device).count(data, domain, **read_options)
    write_table(prevalences, output)
    if output is not None:
        print(describe_prevalences(prevalences, output))


def export(
    model: options.ModelDirectory,
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="An ONNX file.")],
) -> None:
    """Write the whole model as one ONNX file."""
    sg.export_onnx(load_model(model), output)
    print(f"Wrote {output}. In ONNX Runtime it agrees with `predict`.")


def _parse_recall_targets(pairs: list[str]) -> dict[str, float]:
    recall_targets = {}
    for pair in pairs:
        class_name, separator, recall = pair.rpartition("=")  # A class name may contain "=".
        if not separator:
            raise ShiftgraphError(f"Write --catch {pair} as CLASS=RECALL, such as {pair}=0.95.")
        recall_targets[class_name] = _parse_fraction_option(recall)
    return recall_targets


def _parse_fraction_option(text: str) -> float:
    from shiftgraph.policy.class_prior import parse_fraction

    fraction = parse_fraction(text)
    if math.isnan(fraction):
        raise ShiftgraphError(f"'{text}' is not a number. Write a fraction as 0.95 or 95%.")
    return fraction
