"""Size limits, which reject an oversized fit before it exhausts the memory."""

from shiftgraph.errors import ShiftgraphError

MAX_CLASS_COUNT = 20_000
MAX_DOMAIN_COUNT = 10_000
MAX_CELL_COUNT = 5_000_000
MAX_FEATURE_COUNT = 8192


def validate_grid_size(class_count: int, domain_count: int) -> None:
    """Raise `ShiftgraphError` if there are too many classes, domains or pairs of the two."""
    cell_count = class_count * domain_count
    for count, limit, description, column in (
        (class_count, MAX_CLASS_COUNT, "classes", "label"),
        (domain_count, MAX_DOMAIN_COUNT, "sites", "domain"),
        (cell_count, MAX_CELL_COUNT, "pairs of a class and a site", "label or domain"),
    ):
        if count > limit:
            raise ShiftgraphError(
                f"There are {count:,} {description}, and the limit is {limit:,}. Check that the "
                f"{column} column does not name single images or patients, or fit several models."
            )


def validate_feature_count(feature_count: int) -> None:
    """Raise `ShiftgraphError` if the embeddings' covariance matrix would be too large."""
    if feature_count > MAX_FEATURE_COUNT:
        raise ShiftgraphError(
            f"The embeddings have {feature_count:,} features, and the limit is "
            f"{MAX_FEATURE_COUNT:,}. Reduce their dimension, for example with PCA."
        )
