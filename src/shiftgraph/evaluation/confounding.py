"""Detection of classes that are confounded with the domain in the training labels."""

from collections import Counter
from collections.abc import Mapping

from shiftgraph.data.names import UNKNOWN

# The total variation distance when two domains label two classes 70 to 30 and 30 to 70.
_MAX_TOTAL_VARIATION = 0.4


def find_confounded_classes(label_counts: Mapping[str, Mapping[str, int]]) -> dict[str, str]:
    """Find the classes that a model could recognise from the domain alone.

    A class is confounded if the distribution of its labels over the domains is far, in total
    variation distance, from that of all other labels.

    Args:
        label_counts: The number of labelled samples by domain and then by class.

    Returns:
        For each confounded class, the domain in which it is most over-represented.
    """
    counts_by_class: dict[str, dict[str, int]] = {}
    domain_totals: Counter[str] = Counter()
    for domain, class_counts in label_counts.items():
        for class_name, count in class_counts.items():
            if class_name != UNKNOWN and count:
                counts_by_class.setdefault(class_name, {})[domain] = count
                domain_totals[domain] += count

    total_count = domain_totals.total()
    confounded_classes = {}
    for class_name, domain_counts in sorted(counts_by_class.items()):
        class_total = sum(domain_counts.values())
        other_total = total_count - class_total
        if not other_total:
            continue
        # One sample per domain is moved to the other classes. Without that, sampling noise alone
        # would flag every rare class.
        excess_by_domain = {
            domain: (count - 1) / class_total - (domain_totals[domain] - count + 1) / other_total
            for domain, count in domain_counts.items()
        }
        if sum(max(excess, 0) for excess in excess_by_domain.values()) > _MAX_TOTAL_VARIATION:
            confounded_classes[class_name] = max(excess_by_domain, key=excess_by_domain.__getitem__)
    return confounded_classes
