"""The steps of `rename`: validate the new names, and carry a policy's targets over to them."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from shiftgraph.data.names import (
    AUTO,
    UNKNOWN,
    canonicalise_names,
    clean_name,
    is_unlabelled,
    normalise_name,
    validate_no_name_collisions,
)
from shiftgraph.errors import ShiftgraphError, build_not_found_error
from shiftgraph.policy.targets import Targets


def validate_new_names(
    category: str, new_names: Mapping[str, str] | None, current_names: Collection[str]
) -> dict[str, str]:
    """Return `new_names` with clean values, and with keys spelled as in `current_names`.

    Args:
        category: "class" or "site".
        new_names: Old name -> new name.
        current_names: The model's classes or domains.

    Raises:
        ShiftgraphError: If an old name is unknown, or a new one is empty, reserved or differs
            from another only in letter case or punctuation.
    """
    validated: dict[str, str] = {}
    for given_name, given_new_name in (new_names or {}).items():
        (old_name,) = canonicalise_names([clean_name(given_name)], current_names)
        if old_name not in current_names:
            raise build_not_found_error(category, given_name, current_names)
        new_name = clean_name(given_new_name)
        if new_name is None:
            raise ShiftgraphError(f"The new name of the {category} '{old_name}' is empty.")
        if _is_reserved(category, new_name):
            raise ShiftgraphError(f"A {category} cannot be called '{new_name}', which is reserved.")
        if validated.setdefault(old_name, new_name) != new_name:
            raise ShiftgraphError(f"The {category} '{old_name}' is given two new names. Keep one.")
    validate_no_name_collisions(category, [validated.get(name, name) for name in current_names])
    return validated


def rename_targets(
    targets: Targets, class_names: Mapping[str, str], domain_names: Mapping[str, str]
) -> Targets:
    """Return a policy's targets under new names.

    A merged class takes the highest of its recall targets and the sum of its priors. A merged
    domain takes the mean of its domains' class priors.
    """
    recall_targets: dict[str, float] = {}
    for name, recall in targets.catch.items():
        new_name = class_names.get(name, name)
        recall_targets[new_name] = max(recall, recall_targets.get(new_name, 0))
    if not isinstance(targets.mix, dict):
        return replace(targets, catch=recall_targets)

    new_domains = [domain_names.get(domain, domain) for domain in targets.mix]
    class_prior: dict[str, dict[str, float]] = {}
    for domain, old_prior in zip(new_domains, targets.mix.values(), strict=True):
        new_prior = class_prior.setdefault(domain, {})
        merged_domain_count = new_domains.count(domain)
        for name, prevalence in old_prior.items():
            new_name = class_names.get(name, name)
            new_prior[new_name] = new_prior.get(new_name, 0) + prevalence / merged_domain_count
    return replace(targets, catch=recall_targets, mix=class_prior)


def _is_reserved(category: str, name: str) -> bool:
    if category == "site":
        return name == AUTO
    return normalise_name(name) == UNKNOWN or is_unlabelled(name)
