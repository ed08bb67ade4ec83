"""`Model`, the public facade, and `load`. Each method loads data and calls one lower layer."""

import os
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import Unpack

import pandas as pd

from shiftgraph.data.dataframes import to_object_series
from shiftgraph.data.detections import has_detections
from shiftgraph.data.embedded_samples import EmbeddedSamples
from shiftgraph.data.embeddings import EncoderId, validate_same_encoder
from shiftgraph.data.loading import load_samples
from shiftgraph.data.names import AUTO, UNKNOWN, Vocabulary, clean_name
from shiftgraph.data.options import Purpose, ReadOptions
from shiftgraph.data.sources import Data
from shiftgraph.encoding.encoder import Encoder
from shiftgraph.errors import ShiftgraphError
from shiftgraph.evaluation.assessment import Assessment, assess_model
from shiftgraph.evaluation.cv_estimate import estimate_cv_accuracy
from shiftgraph.evaluation.results import CrossValidationEstimate, EvaluationResult
from shiftgraph.methods.base import Method
from shiftgraph.methods.decision_rule import DecisionRule
from shiftgraph.methods.incremental import IncrementalMethod
from shiftgraph.methods.predictions import Predictions
from shiftgraph.methods.registry import get_method_name
from shiftgraph.methods.training_state import TrainingState
from shiftgraph.methods.training_state.renaming import rename_classes_and_domains
from shiftgraph.model import adaptation, forgetting
from shiftgraph.model.domain_classes import DomainClassesLike
from shiftgraph.model.embedding import embed_samples
from shiftgraph.model.evaluation import build_assessment_inputs, evaluate_table
from shiftgraph.model.explanation import (
    ExamplePaths,
    Explanation,
    explain_samples,
    load_example_paths,
)
from shiftgraph.model.inference import run_inference
from shiftgraph.model.model_store import read_model, write_model
from shiftgraph.model.patch_inference import PatchInspector
from shiftgraph.model.patch_training import NEEDS_IMAGES_WARNING, update_patch_detector
from shiftgraph.model.prediction import predict_table
from shiftgraph.model.quantification import count_table
from shiftgraph.model.renaming import rename_targets, validate_new_names
from shiftgraph.model.serialization import ModelComponents, deserialize_model, serialize_model
from shiftgraph.model.site_statistics import split_site_files
from shiftgraph.model.version_history import VersionHistory
from shiftgraph.patches.detector import PatchDetector
from shiftgraph.policy.fitting import fit_policy, refit_policy
from shiftgraph.policy.policy import Policy, build_decision_rule
from shiftgraph.policy.targets import ClassPriorLike, Targets, validate_targets
from shiftgraph.utils.atomic_write import resolve_local_directory
from shiftgraph.utils.distributed import is_main_process
from shiftgraph.utils.formatting import format_count
from shiftgraph.utils.progress import logger


class _DerivedValues:
    """What a model computes from its method, valid for one value of `unknown_threshold`.

    That is the one setting that `set_params` changes without a refit.
    """

    def __init__(
        self, method: Method, policy: Policy | None, patch_detector: PatchDetector | None
    ) -> None:
        self.method, self.policy, self.patch_detector = method, policy, patch_detector
        self.unknown_threshold = method.effective_unknown_threshold
        self.version: str | None = None

    @cached_property
    def rule(self) -> DecisionRule:
        if self.policy is None:
            return DecisionRule(self.unknown_threshold)
        return build_decision_rule(self.method, self.policy)

    @cached_property
    def patch_inspector(self) -> PatchInspector | None:
        if self.patch_detector is None:
            return None
        return PatchInspector.build(self.patch_detector, self.method, self.policy)

    @cached_property
    def cv_estimate(self) -> CrossValidationEstimate | None:
        return estimate_cv_accuracy(self.method)


class Model:
    """An encoder, a fitted method and optionally a policy. `fit` and `load` return one.

    No method changes it: `adapt`, `forget`, `rename` and `with_policy` each return a new model.

    Attributes:
        method: The fitted scikit-learn estimator.
        encoder: None for a model of the user's own features.
        encoder_id: Identifies the embeddings that `method` takes.
        groups_per_site: Whether each site numbers its own groups. It applies to every call.
        patch_detector: Finds small defects. Only a model that has a normal class has one.
        uses_crops: Whether it was trained on the crops of an object detector.
    """

    def __init__(
        self,
        method: Method,
        encoder: Encoder | None,
        encoder_id: EncoderId,
        policy: Policy | None = None,
        groups_per_site: bool = False,
        history: VersionHistory | None = None,
        patch_detector: PatchDetector | None = None,
        uses_crops: bool = False,
    ) -> None:
        self.method, self.encoder, self.encoder_id = method, encoder, encoder_id
        self.groups_per_site = bool(groups_per_site)
        self._history = history or VersionHistory()
        self.patch_detector, self.uses_crops = patch_detector, uses_crops
        self._derived = _DerivedValues(method, policy, patch_detector)
        self._has_warned_about_embeddings = False

    @property
    def classes(self) -> list[str]:
        """Sorted, and without `unknown`."""
        return list(self.method.classes_)

    @property
    def domains(self) -> list[str]:
        """The sites, sorted."""
        return list(self.method.domains_)

    @property
    def domain_classes(self) -> dict[str, list[str]]:
        """Site -> the only classes that occur there, for the sites where that was declared."""
        declarations = self.training_state.domain_classes
        return {domain: sorted(declarations[domain]) for domain in sorted(declarations)}

    @property
    def policy(self) -> Policy | None:
        """The targets and thresholds that `with_policy` set."""
        return self._get_derived_values().policy

    @property
    def rule(self) -> DecisionRule:
        """The decision rule that turns the method's scores into predictions."""
        return self._get_derived_values().rule

    @property
    def normal_class(self) -> str | None:
        """The class whose images are also searched for small defects, if there is one."""
        return None if self.patch_detector is None else self.patch_detector.normal_class

    @property
    def patch_inspector(self) -> PatchInspector | None:
        """The patch detector with its thresholds under the policy."""
        return self._get_derived_values().patch_inspector

    @property
    def rehearsal(self) -> CrossValidationEstimate | None:
        """The cross-validation estimate of its accuracy, if the method has one."""
        return self._get_derived_values().cv_estimate

    @property
    def verdict(self) -> Assessment:
        """The assessment of that estimate that `fit` prints: `level`, `headline`, `sentences`."""
        return assess_model(build_assessment_inputs(self))

    @property
    def version(self) -> str | None:
        """A short hash of its saved form, once it has been loaded or saved."""
        return self._get_derived_values().version

    @property
    def training_state(self) -> TrainingState:
        """The stored exemplars and statistics of its training samples."""
        return self.method.training_state_

    @property
    def missing_cells(self) -> int:
        """The number of pairs of a site and a class that may occur but have no labelled image."""
        state = self.training_state
        observed_count = sum(label != UNKNOWN for _, label in state.get_observed_cells())
        return int(state.allowed_classes.sum()) - observed_count

    def predict(
        self,
        data: Data,
        domain: str | None = None,
        *,
        probabilities: bool = False,
        by_group: bool = False,
        sort_into: str | os.PathLike[str] | None = None,
        folders: str | None = None,
        ray: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> pd.DataFrame:
        """Predict each image's class, or `unknown`.

        Args:
            data: Directories, tables, image files, PIL images, arrays or embeddings.
            domain: The site of all the images, in place of the data's own. "auto" infers each.
            probabilities: Add a `p:CLASS` column for each class.
            by_group: Return one row for each patient or burst, with its `group` and `images`.
            sort_into: A directory that receives a copy of each image, under its label.
            folders, ray, options: As for `embed`.

        Returns:
            A row for each input, in order: `path`, `domain`, `label`, `closest`, `confidence`,
            `unknown_score`, `cluster` and `error`, and with a policy `review`.
        """
        options = self.resolve_options(options)
        table = self.load_table(data, domain, folders, "predict", **options)
        return predict_table(self, table, domain, options, probabilities, by_group, sort_into, ray)

    def explain(
        self,
        data: Data,
        domain: str | None = None,
        examples: Data | None = None,
        *,
        folders: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> list[Explanation]:
        """Show why each image gets its label.

        Args:
            data, domain, folders, options: As for `predict`.
            examples: The training data. A model stores no paths, so its similar images are looked
                up there by their content.

        Returns:
            An `Explanation` for each input, in order, with its `heatmap` and `neighbours`.
        """
        table = self.load_table(data, domain, folders, "predict", **options)
        example_paths = load_example_paths(self.training_state, examples)
        samples = embed_samples(table, self.encoder, self.encoder_id)
        return self.explain_samples(samples, domain, example_paths)

    def count(
        self,
        data: Data,
        domain: str | None = None,
        *,
        folders: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> pd.DataFrame:
        """Estimate each class's share at each site, corrected for the model's errors.

        Args:
            data, domain, folders, options: As for `predict`. Each group counts once. An image
                with a label is taken as known, and only the others are estimated.

        Returns:
            `domain`, `label`, `share`, its 95% confidence interval from `low` to `high`, and the
            estimated number of `images`. `unknown` has a row only where false positives cannot
            explain it.
        """
        table = self.load_table(data, domain, folders, "count", **options)
        model = self.with_policy()
        if len(self.classes) > 1:  # The errors between classes were measured without patches.
            model = model.with_patch_detector(None)
        return count_table(model, table, domain)

    def with_policy(
        self,
        *,
        accuracy: float | None = None,
        catch: Mapping[str, float] | None = None,
        mix: ClassPriorLike = None,
        false_unknowns: float | None = None,
    ) -> "Model":
        """Return a model whose predictions meet these targets, in place of any earlier ones.

        Args:
            accuracy: The minimum accuracy of the predictions that are not marked for `review`.
            catch: Class -> its minimum recall.
            mix: The class prior to assume: "even", "site", a mapping from class to share, or a
                table or CSV file such as `count` returns.
            false_unknowns: The fraction of known-class images that may be predicted `unknown`.

        Returns:
            A new model, which has no policy if there is no target. `policy.sentences()` describes
            the guarantee and its cost.

        Raises:
            ShiftgraphError: If the out-of-fold predictions do not support a target.
        """
        targets = validate_targets(self.classes, self.domains, accuracy, catch, mix, false_unknowns)
        policy = None if targets == Targets() else fit_policy(self.method, targets)
        return self._create_variant(policy, self.patch_detector)

    def with_patch_detector(self, patch_detector: PatchDetector | None) -> "Model":
        """Return a model with a detector of this one's training state, or with none."""
        return self._create_variant(self.policy, patch_detector)

    def evaluate(
        self,
        data: Data,
        domain: str | None = None,
        *,
        folders: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> EvaluationResult:
        """Score the model on labelled images, excluding any that leak from training.

        Args:
            data, domain, folders, options: As for `predict`.

        Returns:
            Metrics from 0 to 1, such as `accuracy`, `accuracy_interval`, `classes`, `confusion`
            and `left_out`. docs/evaluation.md lists them all.
        """
        table = self.load_table(data, domain, folders, **options)
        return evaluate_table(self, table, domain, self.resolve_options(options))

    def adapt(
        self,
        data: Data,
        domain: str | None = None,
        *,
        folders: str | None = None,
        domain_classes: DomainClassesLike = None,
        **options: Unpack[ReadOptions],
    ) -> "Model":
        """Add data to the model, without needing its earlier images.

        Args:
            data: Images, labelled or not, and .site files. A new label, site or group for an
                image that the model has replaces the old one.
            domain: The site of the rows that name none. By default the model's site if it has
                only one, and otherwise the name of their directory or table.
            domain_classes: As for `fit`. It replaces the declarations of the sites that it lists.
            folders, options: As for `fit`.

        Returns:
            A new model, equal to a fit on all the data.

        Raises:
            ShiftgraphError: If the method is not incremental, or an image might count twice.
        """
        method = self._get_incremental_method("adapt")
        groups_per_site = self.resolve_options(options)["groups_per_site"]
        site_files, image_sources = split_site_files(data)
        state = adaptation.add_site_files(self.training_state, site_files, self.encoder_id)
        table = None
        if image_sources is not None:
            only_domain = state.domains[0] if len(state.domains) == 1 else None
            table = adaptation.load_update_table(
                state, image_sources, domain, folders, options, only_domain
            )
        state, samples = adaptation.add_table(
            state, table, self.encoder, self.encoder_id, groups_per_site, domain_classes
        )
        return self._create_update(
            method.fit_from_state(state), self.policy, groups_per_site, samples
        )

    def adapt_samples(self, samples: EmbeddedSamples, groups_per_site: bool = False) -> "Model":
        """Like `adapt`, without logging the changes, for readable samples that have a domain."""
        method = self._get_incremental_method("adapt")
        self._validate_samples(samples)
        groups_per_site = groups_per_site or self.groups_per_site
        state, _ = adaptation.add_samples(self.training_state, samples, groups_per_site)
        return self._create_update(
            method.fit_from_state(state), self.policy, groups_per_site, samples
        )

    def forget(
        self,
        data: Data | None = None,
        *,
        group: str | None = None,
        domain: str | None = None,
        folders: str | None = None,
        **options: Unpack[ReadOptions],
    ) -> "Model":
        """Remove images from the model, and erase their embeddings from the cache.

        Args:
            data: The images to forget. Beside `group` it only supplies that group's images,
                which a large model needs.
            group: A patient, lot or other group to forget.
            domain: Alone, a whole site to forget. Otherwise only that site's images are forgotten.
            folders, options: As for `fit`.

        Returns:
            A new model, equal to a fit without them. This one still has them.

        Raises:
            ShiftgraphError: If nothing matches, or a part of the images would remain in the model.
        """
        method, state = self._get_incremental_method("forget"), self.training_state
        forgetting.complete_interrupted_save(self._history.source_directory)
        forgetting.validate_forget_request(state, data is not None, group, domain)
        group, domain, samples = clean_name(group), clean_name(domain), None
        if data is not None:
            vocabulary = self._get_vocabulary(domain_is_given=domain is not None)
            # Read as for counting, which needs no labels and accepts a table of predictions.
            table = load_samples(
                data, folders=folders, known=vocabulary, purpose="count", **options
            )
            samples = forgetting.embed_samples_to_forget(
                table, group, self.encoder, self.encoder_id
            )
        state = forgetting.forget_samples(state, self.encoder_id, samples, group, domain)
        return self._create_update(method.fit_from_state(state), self.policy)

    def rename(
        self, *, classes: Mapping[str, str] | None = None, domains: Mapping[str, str] | None = None
    ) -> "Model":
        """Rename classes or sites. Those that get the same name are merged.

        Args:
            classes, domains: Old name -> new name. All apply at once, so two names can be swapped.

        Returns:
            A new model, equal to a fit on the data under the new names.

        Raises:
            ShiftgraphError: If a name is invalid, or the method is not incremental.
        """
        method = self._get_incremental_method("rename")
        class_names = validate_new_names("class", classes, self.classes)
        domain_names = validate_new_names("site", domains, self.domains)
        if not class_names and not domain_names:
            raise ShiftgraphError("Say what to rename: pass `classes=` or `domains=`.")
        state = rename_classes_and_domains(self.training_state, class_names, domain_names)
        policy = self.policy
        if policy is not None:
            policy = replace(
                policy, targets=rename_targets(policy.targets, class_names, domain_names)
            )
        return self._create_update(method.fit_from_state(state), policy, class_names=class_names)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write the model to a directory that is new, is empty, or holds a model to replace.

        Args:
            folder: A local directory.
            overwrite: Replace the directory's model even if that undoes another update.

        Raises:
            ShiftgraphError: If this model, or one that it derives from, was loaded from or saved
                to `folder`, and another update has been saved there since.
        """
        path = resolve_local_directory(folder)
        if not is_main_process():
            return
        manifest, parts = serialize_model(
            ModelComponents(
                method=self.method,
                encoder=self.encoder,
                encoder_id=self.encoder_id,
                policy=self.policy,
                cv_estimate=self.rehearsal,
                groups_per_site=self.groups_per_site,
                patch_detector=self.patch_detector,
                uses_crops=self.uses_crops,
            )
        )
        replaceable_versions = None if overwrite else self._history.get_replaceable_versions(path)
        self._derived.version = version = write_model(path, manifest, parts, replaceable_versions)
        self._history.record(path, version)

    def resolve_options(self, options: ReadOptions) -> ReadOptions:
        """Return `options` together with the one that the model remembers, `groups_per_site`."""
        groups_per_site = self.groups_per_site or options.get("groups_per_site", False)
        return {**options, "groups_per_site": groups_per_site}

    def load_table(
        self,
        data: Data,
        domain: str | None,
        folders: str | None,
        purpose: Purpose = "score",
        **options: Unpack[ReadOptions],
    ) -> pd.DataFrame:
        """Return the sample table of `data`, raising for an unknown site before any encoding."""
        domain, options = clean_name(domain), self.resolve_options(options)
        self.method.encode_domains(domain, 1)
        domain_is_given = domain not in (None, AUTO)
        vocabulary = self._get_vocabulary(domain_is_given)
        table = load_samples(data, folders=folders, known=vocabulary, purpose=purpose, **options)
        if domain_is_given and options["groups_per_site"]:
            table["domain"] = to_object_series(name or domain for name in table["domain"])
        if domain is None:
            self.method.encode_domains(table["domain"], len(table))
        if self.uses_crops and not has_detections(table["path"], table["no_detection"]):
            logger.warning(
                "The model was trained on a detector's crops, and `data` has no detections, so "
                "whole images are classified. Unless they are crops already, add the detector's "
                "file to `data`."
            )
        return table

    def predict_samples(
        self, samples: EmbeddedSamples, domain: str | None = None, probabilities: bool = False
    ) -> Predictions:
        """Predict embedded samples. Every application of a model goes through this call."""
        self._validate_samples(samples)
        predictions = run_inference(self.method, self.rule, samples, domain, probabilities)
        if self.patch_inspector is None or self.encoder is None:
            return predictions
        if not self._has_warned_about_embeddings and any(samples.is_precomputed):
            self._has_warned_about_embeddings = True
            logger.warning(NEEDS_IMAGES_WARNING)
        return self.patch_inspector.revise_predictions(
            self.encoder, self.rule, samples, predictions
        )

    def explain_samples(
        self,
        samples: EmbeddedSamples,
        domain: str | None = None,
        example_paths: ExamplePaths | None = None,
    ) -> list[Explanation]:
        """Like `explain`, for embedded samples. A heat map needs the sample's `image` or `path`.

        `example_paths` is the result of `index_example_paths`.
        """
        return explain_samples(self, samples, domain, example_paths or {})

    def _validate_samples(self, samples: EmbeddedSamples) -> None:
        validate_same_encoder(samples.encoder_id, self.encoder_id)
        samples.validate_feature_count(self.method.n_features_in_, self.encoder_id)

    def _get_derived_values(self) -> _DerivedValues:
        if self._derived.unknown_threshold != self.method.effective_unknown_threshold:
            policy = refit_policy(self._derived.policy, self.method)
            self._derived = _DerivedValues(self.method, policy, self.patch_detector)
        return self._derived

    def _create_variant(
        self, policy: Policy | None, patch_detector: PatchDetector | None
    ) -> "Model":
        return Model(
            copy(self.method),  # so that `set_params` on one model leaves the other alone
            self.encoder,
            self.encoder_id,
            policy,
            self.groups_per_site,
            self._history,
            patch_detector,
            self.uses_crops,
        )

    def _create_update(
        self,
        method: Method,
        policy: Policy | None,
        groups_per_site: bool = False,
        new_samples: EmbeddedSamples | None = None,
        class_names: dict[str, str] | None = None,
    ) -> "Model":
        """Return the model of a refitted method, with its policy and patch detector refitted."""
        patch_detector = update_patch_detector(
            self.patch_detector, method.training_state_, self.encoder, new_samples, class_names
        )
        adds_crops = new_samples is not None and has_detections(
            new_samples.path, new_samples.no_detection
        )
        new_ids = [] if new_samples is None else [new_samples.encoder_id]
        return Model(
            method,
            self.encoder,
            self.encoder_id.merge_precisions(new_ids),
            refit_policy(policy, method),
            self.groups_per_site or groups_per_site,
            self._history.create_child(),
            patch_detector,
            self.uses_crops or adds_crops,
        )

    def _get_incremental_method(self, operation: str) -> IncrementalMethod:
        if not isinstance(self.method, IncrementalMethod):
            raise self.method.build_unsupported_error(operation)
        return self.method

    def _get_vocabulary(self, domain_is_given: bool) -> Vocabulary:
        return Vocabulary(frozenset(self.classes), frozenset(self.domains), domain_is_given)

    def __repr__(self) -> str:
        classes = format_count(len(self.classes), "class")
        domains = format_count(len(self.domains), "domain")
        method_name = get_method_name(self.method)
        return f"<Model: {method_name} on {self.encoder_id.name}, {classes} at {domains}>"


def load(folder: str | os.PathLike[str], *, device: str | None = None) -> Model:
    """Open a saved model. This needs no network and runs no code from the directory.

    Args:
        folder: A directory that `Model.save` or a command wrote, in this or an earlier release.
        device: Where its encoder will run, as in `fit`.

    Raises:
        ShiftgraphError: If `folder` holds no model, a damaged one or one of a newer format.
    """
    path = resolve_local_directory(folder)
    try:
        manifest, parts, version = read_model(path)
        saved = deserialize_model(manifest, parts, device)
    except ShiftgraphError:
        raise
    except (OSError, ValueError, LookupError, TypeError, RuntimeError, AttributeError) as error:
        raise ShiftgraphError(
            f"The model in {folder} is damaged or incomplete ({type(error).__name__}: "
            f"{str(error)[:200]}). Copy the whole directory again, or fit it again."
        ) from error
    history = VersionHistory(source_directory=path.resolve())
    history.record(path, version)
    model = Model(
        saved.method,
        saved.encoder,
        saved.encoder_id,
        saved.policy,
        saved.groups_per_site,
        history,
        saved.patch_detector,
        saved.uses_crops,
    )
    model._derived.cv_estimate, model._derived.version = saved.cv_estimate, version
    return model
