"""The commands that create or update a model, or prepare its input."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import shiftgraph as sg
from shiftgraph.cli import options
from shiftgraph.cli.files import load_model, validate_model_output
from shiftgraph.cli.read_options import add_read_options
from shiftgraph.cli.text.models import describe_saved_model, describe_site_file
from shiftgraph.defaults import DEFAULT_METHOD, METHODS
from shiftgraph.utils.atomic_write import resolve_local_directory


@add_read_options
def inspect(data: options.Data, domain: options.DefaultDomain = None, **read_options: Any) -> None:
    """Count images by site and class and find bad files, or describe a saved model."""
    from shiftgraph.cli.text.inspection import describe_inspection

    print(describe_inspection(sg.inspect(data, domain=domain, **read_options)))


@add_read_options
def fit(
    data: options.Data,
    output: options.ModelOutput,
    method: Annotated[str, Option(metavar="NAME", help=", ".join(METHODS))] = DEFAULT_METHOD,
    encoder: options.EncoderName = None,
    image_size: options.ImageSize = None,
    fine_tune: options.FineTune = False,
    preset: Annotated[
        str | None, Option(metavar="paper", help="The settings of the method's paper. Needs a GPU.")
    ] = None,
    seed: options.Seed = None,
    settings: options.Settings = None,
    domain: options.DefaultDomain = None,
    domain_classes: options.DomainClassesFile = None,
    normal_class: Annotated[
        str,
        Option(
            metavar="CLASS|auto|none",
            help="The class of the good parts, whose images are also searched for small defects.",
        ),
    ] = "auto",
    device: options.Device = None,
    **read_options: Any,
) -> None:
    """Fit one model that predicts every class at every site."""
    from shiftgraph.utils.distributed import is_main_process

    directory = validate_model_output(output)
    options.allow_local_methods([method])
    may_fine_tune = fine_tune or preset is not None
    checkpoint = Path(f"{directory.resolve()}.checkpoint") if may_fine_tune else None
    model = sg.fit(
        data,
        method=method,
        preset=preset,
        settings=options.parse_settings(settings),
        seed=seed,
        encoder=encoder,
        image_size=image_size,
        fine_tune=fine_tune,
        domain=domain,
        domain_classes=domain_classes,
        normal_class=None if normal_class == "none" else normal_class,
        checkpoint=checkpoint,
        device=device,
        **read_options,
    )
    if not is_main_process():
        return
    model.save(directory)
    if checkpoint is not None:
        checkpoint.unlink(missing_ok=True)
    print(describe_saved_model(model, directory))


@add_read_options
def adapt(
    model: options.ModelDirectory,
    data: options.Data,
    output: options.ModelOutput,
    domain: options.DefaultDomain = None,
    domain_classes: options.DomainClassesFile = None,
    device: options.Device = None,
    **read_options: Any,
) -> None:
    """Add sites, classes or images to a model, or correct its labels."""
    from shiftgraph.cli.text.comparison import describe_accuracy_changes

    directory = validate_model_output(output)
    original_model = load_model(model, device)
    adapted_model = original_model.adapt(
        data, domain, domain_classes=domain_classes, **read_options
    )
    adapted_model.save(directory)
    print(describe_saved_model(adapted_model, directory))
    print(describe_accuracy_changes(original_model, adapted_model))


@add_read_options
def forget(
    model: options.ModelDirectory,
    output: options.ModelOutput,
    data: Annotated[
        list[str] | None, Argument(metavar="[DATA]...", help="The images to forget.")
    ] = None,
    group: Annotated[str | None, Option(metavar="NAME", help="A patient or lot to forget.")] = None,
    domain: Annotated[
        str | None,
        Option(metavar="NAME", help="Alone, a site to forget. Otherwise, the site to search."),
    ] = None,
    device: options.Device = None,
    **read_options: Any,
) -> None:
    """Remove images, a group or a site from a model and from the cache."""
    directory = validate_model_output(output)
    updated_model = load_model(model, device).forget(
        data or None, group=group, domain=domain, **read_options
    )
    updated_model.save(directory)
    print(describe_saved_model(updated_model, directory))
    if not directory.samefile(resolve_local_directory(model)):
        print(f"{model} still has what was forgotten. Delete it, and any copies or exports of it.")


def rename(
    model: options.ModelDirectory,
    output: options.ModelOutput,
    classes: Annotated[
        list[str] | None, Option("--class", metavar="OLD=NEW", help="A class. Repeatable.")
    ] = None,
    domains: Annotated[
        list[str] | None, Option("--domain", metavar="OLD=NEW", help="A site. Repeatable.")
    ] = None,
) -> None:
    """Rename a model's classes or sites. Those that get the same name are merged."""
    directory = validate_model_output(output)
    original_model = load_model(model, None)
    renamed_model = original_model.rename(
        classes=options.parse_renamings("--class", classes, original_model.classes),
        domains=options.parse_renamings("--domain", domains, original_model.domains),
    )
    renamed_model.save(directory)
    print(describe_saved_model(renamed_model, directory))


@add_read_options
def share(
    data: options.Data,
    output: Annotated[
        str, Option("--output", "-o", metavar="FILE", help="A file called NAME.site.")
    ],
    domain: Annotated[
        str | None, Option(metavar="NAME", help="The site's name, or which of several to share.")
    ] = None,
    encoder: options.EncoderName = None,
    image_size: options.ImageSize = None,
    device: options.Device = None,
    **read_options: Any,
) -> None:
    """Write one site's statistics, to fit a joint model without sending images."""
    site_file = sg.share(
        data,
        output,
        encoder=encoder,
        image_size=image_size,
        domain=domain,
        device=device,
        **read_options,
    )
    print(f"Wrote {output}. {describe_site_file(site_file)}")


@add_read_options
def embed(
    data: options.Data,
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="A Parquet file.")],
    encoder: options.EncoderName = None,
    image_size: options.ImageSize = None,
    domain: options.DefaultDomain = None,
    ray: options.RayAddress = None,
    device: options.Device = None,
    **read_options: Any,
) -> None:
    """Write embeddings to a Parquet file, which other commands accept as DATA."""
    embeddings = sg.embed(
        data,
        encoder=encoder,
        image_size=image_size,
        domain=domain,
        output=output,
        ray=ray,
        device=device,
        **read_options,
    )
    print(f"Wrote {len(embeddings):,} embeddings to {output}.")
