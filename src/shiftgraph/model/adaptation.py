"""The steps of `adapt`: new images, corrections and .site files into a training state."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from shiftgraph.data.dataframes import to_object_array
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.embeddings import EncoderId
from shiftgraph.data.groups import qualify_group
from shiftgraph.data.loading import load_training_samples
from shiftgraph.data.names import UNKNOWN, Vocabulary, validate_no_name_collisions
from shiftgraph.data.options import Purpose, ReadOptions
from shiftgraph.data.sources import Data
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.errors import ShiftgraphError
from shiftgraph.methods.limits import validate_grid_size
from shiftgraph.methods.training_state import TrainingState
from shiftgraph.methods.training_state.shared import add_shared_statistics
from shiftgraph.methods.training_state.state import DomainClasses
from shiftgraph.methods.training_state.upsert import (
    UpsertSummary,
    find_recorded_domains,
    upsert_samples,
)
from shiftgraph.model.domain_classes import DomainClassesLike, load_domain_classes
from shiftgraph.model.embedding import drop_unreadable, embed_samples
from shiftgraph.model.site_statistics import SiteStatistics
from shiftgraph.utils.formatting import format_count, format_list
from shiftgraph.utils.progress import logger


def add_site_files(
    state: TrainingState, site_files: Sequence[SiteStatistics], encoder_id: EncoderId
) -> TrainingState:
    """Return `state` with the statistics of `site_files`, which must be from its encoder."""
    if not site_files:
        return state
    for contents in site_files:
        site, feature_count = contents.site, contents.statistics.feature_count
        is_same_encoder = contents.encoder_id.fingerprint == encoder_id.fingerprint
        if not is_same_encoder or feature_count != state.feature_count:
            raise ShiftgraphError(
                f"The statistics of '{site}' are from {contents.encoder_id}, with {feature_count} "
                f"features, and cannot be used with those from {encoder_id}, with "
                f"{state.feature_count}. Every site must use the same `encoder=` and `image_size=`."
            )
        previous_statistics = state.shared.get(site)
        state = add_shared_statistics(state, site, contents.statistics)
        if previous_statistics and state.shared[site] is not previous_statistics:
            logger.warning("The .site file of '%s' replaces its earlier one.", site)
    validate_no_name_collisions("site", state.domains)
    validate_no_name_collisions("class", state.classes)
    image_count = sum(sum(contents.counts.values()) for contents in site_files)
    logger.info(
        "Read the statistics of %s at %s.",
        format_count(image_count, "image"),
        format_count(len(site_files), "site"),
    )
    return state


def load_update_table(
    state: TrainingState,
    data: Data,
    domain: str | None,
    folders: str | None,
    options: ReadOptions,
    default_domain: str | None,
    purpose: Purpose = "learn",
) -> pd.DataFrame:
    """Return the sample table of `data`, with names spelled as in `state` and unqualified groups.

    Args:
        state: Supplies the known classes and domains.
        data, domain, folders, options: As for `fit`.
        default_domain: The domain of the rows that name none. If None, they take the name of
            their directory or table, and the column `domain_inferred` marks them.
        purpose: See `Purpose`.
    """
    vocabulary = Vocabulary(frozenset(state.classes), frozenset(state.domains))
    # A group can be qualified only once the domain of a known image has been looked up.
    options = {**options, "groups_per_site": False}
    table = load_training_samples(
        data, domain=domain, folders=folders, known=vocabulary, purpose=purpose, **options
    )
    if default_domain is not None and table["domain_inferred"].any():
        logger.info(
            "`data` names no site, so it is added to the model's only site, '%s'. To make it a "
            "new site, pass `domain=`.",
            default_domain,
        )
        table.loc[table["domain_inferred"], "domain"] = default_domain
    # A directory or table that has the name of one of the model's domains does name the domain.
    table["domain_inferred"] &= ~table["domain"].isin(state.domains)
    return table


def add_table(
    state: TrainingState,
    table: pd.DataFrame | None,
    encoder: Encoder | None,
    encoder_id: EncoderId,
    groups_per_site: bool,
    domain_classes: DomainClassesLike,
) -> tuple[TrainingState, EmbeddedSamples | None]:
    """Embed a table from `load_update_table`, upsert it into `state` and log the changes.

    Returns:
        The new state, and the table's readable samples.
    """
    classes, domains = set(state.classes), set(state.domains)
    if table is not None:
        classes |= set(table["label"].dropna()) - {UNKNOWN}
        domains |= set(table["domain"])
    validate_grid_size(len(classes), len(domains))
    declarations = load_domain_classes(domain_classes, classes, domains)
    if table is None:
        return state.declare_domain_classes(declarations), None

    samples = embed_samples(table, encoder, encoder_id)
    samples.validate_feature_count(state.feature_count, encoder_id)
    is_domain_inferred = table["domain_inferred"].to_numpy(bool)[samples.readable]
    samples = _restore_recorded_domains(state, drop_unreadable(samples), is_domain_inferred)
    state, summary = add_samples(state, samples, groups_per_site, declarations)
    _log_changes(summary)
    return state, samples


def add_samples(
    state: TrainingState,
    samples: EmbeddedSamples,
    groups_per_site: bool,
    domain_classes: DomainClasses | None = None,
) -> tuple[TrainingState, UpsertSummary]:
    """Upsert readable samples that all have a domain. See `upsert_samples`."""
    if groups_per_site:
        groups = to_object_array(map(qualify_group, samples.domain, samples.group))
        samples = replace(samples, group=groups)
    incoming = state.index_samples(samples)
    return upsert_samples(state, incoming, samples.x, samples.digest, domain_classes)


def _restore_recorded_domains(
    state: TrainingState, samples: EmbeddedSamples, is_domain_inferred: np.ndarray
) -> EmbeddedSamples:
    """Give each known image whose domain was only inferred the domain that `state` has for it."""
    if not is_domain_inferred.any():
        return samples
    recorded_domains = find_recorded_domains(state, state.index_samples(samples), samples.x)
    is_restored = is_domain_inferred & pd.notna(recorded_domains)
    if is_restored.any():
        logger.warning(
            "`data` names no site, so the model keeps the one that it had for %s. To move images, "
            "pass `domain=`.",
            format_count(int(is_restored.sum()), "image"),
        )
    return replace(samples, domain=np.where(is_restored, recorded_domains, samples.domain))


def _log_changes(summary: UpsertSummary) -> None:
    for field, count in (("label", summary.relabelled_count), ("site", summary.moved_count)):
        if count:
            images = format_count(count, "image")
            logger.warning("Replaced the %s of %s that the model had.", field, images)
    if summary.superseded_domains:
        domains = format_list(summary.superseded_domains)
        logger.info("The images of %s replace its .site file.", domains)
    if summary.possibly_overlapping_domains:
        logger.warning(
            "The images of %s were added to its .site file's, since as a whole they are new. A "
            "few that are also in the file cannot be detected, and would count twice.",
            format_list(summary.possibly_overlapping_domains),
        )
