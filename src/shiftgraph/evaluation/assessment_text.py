"""The sentences of an assessment about drift, `unknown`, untested cells and confounding."""

from collections.abc import Sequence
from itertools import islice

from shiftgraph.data.names import DEFAULT_DOMAIN, UNKNOWN
from shiftgraph.evaluation.assessment_inputs import AssessmentInputs, DistributionShift
from shiftgraph.evaluation.confounding import find_confounded_classes
from shiftgraph.evaluation.quality_levels import EMPTY_COUNTS, RecallTable
from shiftgraph.evaluation.results import EvaluationResult
from shiftgraph.utils.formatting import format_count, format_list

_MAX_EXAMPLES = 3  # names in one sentence
_MAX_LISTED_DOMAINS = 20
_SUFFICIENT_GROUP_COUNT = 10  # gives a cell a level whatever its recall
_STATUSES_BY_SEVERITY = ["pictures", "new", "mix"]


def format_location(domains: Sequence[str]) -> str:
    """Return " at A, B", or "" for the default domain of data that names no site."""
    if list(domains) == [DEFAULT_DOMAIN]:
        return ""
    return f" at {format_list(domains, _MAX_EXAMPLES)}"


def describe_shifts(shifts: Sequence[DistributionShift]) -> list[str]:
    """Describe the most severe shifts. Of those that were tested, only covariate shift is named."""
    reported = sorted(
        (shift for shift in shifts if shift.status == "pictures" or not shift.is_tested),
        key=lambda shift: (shift.is_tested, _STATUSES_BY_SEVERITY.index(shift.status)),
    )
    sentences = [
        f"The images{format_location(shift.domains)} have drifted: they differ from those that the "
        "model saw. Only metrics measured on the new ones are shown."
        if shift.is_tested
        else shift.message
        for shift in reported[:_MAX_EXAMPLES]
    ]
    if others := [domain for shift in reported[_MAX_EXAMPLES:] for domain in shift.domains]:
        sentences.append(f"There is also drift at {format_list(others, _MAX_LISTED_DOMAINS)}.")
    return sentences


def describe_unchecked_drift(domains: Sequence[str]) -> list[str]:
    """Name the domains for which the drift check could not run."""
    return [f"Drift was not checked{format_location(domains)}: too few images."] if domains else []


def describe_inconclusive_failures(table: RecallTable) -> list[str]:
    """Name the cells with the most errors among those whose test images are too few for a level."""
    failures = sorted(
        (item for item in table.cells.items() if item[1].is_inconclusive_failure),
        key=lambda item: item[1].correct_count - item[1].image_count,
    )
    results = [
        f"{class_name}{format_location([domain])} ({counts.correct_count:,} of "
        f"{counts.image_count:,} correct)"
        for (domain, class_name), counts in failures
    ]
    if not results:
        return []
    return [
        f"Too few test images to judge by, but with errors: {format_list(results, _MAX_EXAMPLES)}."
    ]


def describe_unknown_class(test_result: EvaluationResult | None) -> list[str]:
    """Describe the true and false positives of `unknown` on the test images."""
    if not test_result:
        return []
    metrics = test_result["classes"][-1]
    sentences = []
    if metrics["images"]:
        sentences.append(
            f"It predicted `unknown` for {metrics['right']:,} of "
            f"{format_count(metrics['images'], 'image')} that are of none of its classes."
        )
    if metrics["false_alarms"]:
        sentences.append(
            f"It wrongly predicted `unknown` for {format_count(metrics['false_alarms'], 'image')} "
            "of its own classes."
        )
    return sentences


def describe_untested(inputs: AssessmentInputs) -> list[str]:
    """Describe what has no level or no test images, and which labels would give it a level."""
    table = inputs.recall_table
    sentences = []
    if len(inputs.classes) == 1 and table.classes.get(UNKNOWN, EMPTY_COUNTS).level == "untested":
        sentences.append(
            f"Whether it detects what is not {inputs.classes[0]} is not known yet. To measure it, "
            f"`evaluate` it on {_SUFFICIENT_GROUP_COUNT} or more such images."
        )
    # More training labels do not help a method that has no cross-validation estimate.
    if table.cells or inputs.cv_estimate is not None:
        sentences += _describe_untested_cells(inputs)
    tested = [domain for domain in inputs.domains if inputs.is_domain_tested(domain)]
    only_estimated = [domain for domain in table.domains if not inputs.is_domain_tested(domain)]
    if tested and only_estimated:
        sentences.append(
            f"It was tested on new images only at {format_list(tested, _MAX_EXAMPLES)}, and not at "
            f"{format_list(only_estimated, _MAX_EXAMPLES)}."
        )
    return sentences


def describe_confounding(inputs: AssessmentInputs) -> list[str]:
    """Name the confounded classes that test images have not yet covered in every domain."""

    def is_tested_everywhere(class_name: str) -> bool:
        cell_counts = (
            inputs.recall_table.cells.get((domain, class_name), EMPTY_COUNTS)
            for domain in inputs.domains
            if class_name in inputs.domain_classes.get(domain, [class_name])
        )
        return all(counts.is_measured and counts.level != "untested" for counts in cell_counts)

    pairs = [
        f"{class_name} with {domain}"
        for class_name, domain in find_confounded_classes(inputs.label_counts).items()
        if not is_tested_everywhere(class_name)
    ]
    if not pairs:
        return []
    return [
        f"Site and class are confounded in the labels: {format_list(pairs, _MAX_EXAMPLES)}. The "
        "model may be recognising the site instead of the class. Label such a class at other "
        "sites too."
    ]


def describe_estimate_scope(inputs: AssessmentInputs) -> list[str]:
    """Describe how the cross-validation estimates treat a policy and near-duplicates."""
    if all(counts.is_measured for counts in inputs.recall_table.cells.values()):
        return []
    sentences = ["The estimates are of the model without its policy."] if inputs.has_policy else []
    if inputs.cv_estimate and (count := inputs.cv_estimate.get("near_duplicates")):
        sentences.append(
            f"Found {format_count(count, 'near-duplicate')} among the labelled images, such as "
            "frames of one burst. Cross-validation holds them out together."
        )
    return sentences


def _describe_untested_cells(inputs: AssessmentInputs) -> list[str]:
    table = inputs.recall_table
    sentences = []
    statistics_only = [domain for domain in inputs.shared_domains if domain not in table.domains]
    if statistics_only:
        sentences.append(
            f"Only statistics are known of {format_list(statistics_only, _MAX_EXAMPLES)}. To test "
            "the model at such a site, `adapt` it there with the site's own images."
        )
    excluded_domains = {*inputs.list_untested_shift_domains("pictures"), *statistics_only}
    classes_by_domain = {
        domain: inputs.get_possible_classes(domain)
        for domain in inputs.domains
        if domain not in excluded_domains
    }
    tested_cells = {
        (domain, class_name)
        for (domain, class_name), counts in table.cells.items()
        if counts.level != "untested" and class_name in classes_by_domain.get(domain, ())
    }
    untested_count = sum(map(len, classes_by_domain.values())) - len(tested_cells)
    if not untested_count:
        return sentences

    if untested_domains := [domain for domain in classes_by_domain if domain not in table.domains]:
        sentences.append(f"Nothing was tested at {format_list(untested_domains, _MAX_EXAMPLES)}.")
    # A generator, because there can be millions of cells.
    cell_names = (
        class_name + format_location([domain])
        for domain, class_names in classes_by_domain.items()
        for class_name in class_names
        if (domain, class_name) not in tested_cells
    )
    examples = list(islice(cell_names, _MAX_EXAMPLES))
    omitted_count = untested_count - len(examples)
    suffix = f" and {omitted_count:,} more" if omitted_count else ""
    sentences.append(
        f"Not known yet, for lack of labelled images: {', '.join(examples)}{suffix}. To measure "
        f"it, label about {_SUFFICIENT_GROUP_COUNT} images{' of each' * (untested_count > 1)}, "
        "from different patients, parts or bursts."
    )
    return sentences
