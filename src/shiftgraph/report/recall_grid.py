"""The table of recall by class and site, which shows every result that the headline rests on."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from shiftgraph.evaluation.assessment import Assessment
from shiftgraph.evaluation.assessment_inputs import AssessmentInputs
from shiftgraph.evaluation.quality_levels import EMPTY_COUNTS, QualityLevel, RecallCounts

_MAX_TABLE_COLUMNS = 8  # They fit on paper. With more, each row's tiles wrap.
_MAX_OPEN_ROWS = 40  # With more, the rows are sorted and the strongest are collapsed.
_MAX_OPEN_TILES = 160
_MAX_TILES_PER_ROW = 50
_MAX_TILES = 20_000
_SEVERITY_ORDER = ["poor", "fair", "inconclusive", "good", "untested"]


@dataclass(frozen=True)
class Tile:
    """One cell, or the total of a class or a site.

    Attributes:
        name: Its column's name.
        counts: From the assessment's recall table.
        label_count: A cell's labelled training images. None for a total.
        is_expected: False for a class that is declared absent at the site, or that the model lacks.
        has_drifted: Whether the site has drifted, so that it has no estimate.
    """

    name: str
    counts: RecallCounts
    label_count: int | None = None
    is_expected: bool = True
    has_drifted: bool = False

    @property
    def is_blank(self) -> bool:
        return not self.is_expected and not self.counts.image_count


@dataclass(frozen=True)
class GridRow:
    name: str
    tiles: list[Tile]


@dataclass(frozen=True)
class RecallGrid:
    """The more numerous of sites and classes are the rows.

    Attributes:
        row_noun: "site" or "class".
        column_names: Empty if the tiles wrap, and so carry their own names.
        max_name_length: The length of the longest column name, in characters.
        total_row: The total of each column, or None if there is only one row.
        omitted_tile_count: The number of tiles that each row omits.
        level_counts: The number of cells with each level.
    """

    row_noun: str
    column_names: list[str]
    max_name_length: int
    open_rows: list[GridRow]
    collapsed_rows: list[GridRow]
    total_row: GridRow | None
    omitted_row_count: int
    omitted_tile_count: int
    level_counts: Counter[QualityLevel]


def build_recall_grid(inputs: AssessmentInputs, assessment: Assessment) -> RecallGrid:
    """Arrange `assessment.recall_table` so that its weakest cells are visible at any size."""
    table, model_classes = assessment.recall_table, set(inputs.classes)
    classes = list(dict.fromkeys([*inputs.classes, *table.classes]))  # Perhaps with `unknown`.
    axes = [
        ("class", "all classes", classes, table.classes),
        ("site", "all sites", list(inputs.domains), table.domains),
    ]
    has_site_rows = len(inputs.domains) > len(classes)
    row_axis, column_axis = reversed(axes) if has_site_rows else axes
    row_noun, total_row_name, row_names, row_totals = row_axis
    _, total_column_name, column_names, column_totals = column_axis

    counts_by_row: dict[str, dict[str, RecallCounts]] = {name: {} for name in row_names}
    for (domain, class_name), counts in table.cells.items():
        row_name, column_name = (domain, class_name) if has_site_rows else (class_name, domain)
        counts_by_row[row_name][column_name] = counts

    def build_tile(row_name: str, column_name: str) -> Tile:
        domain, class_name = (row_name, column_name) if has_site_rows else (column_name, row_name)
        is_declared = class_name in inputs.domain_classes.get(domain, model_classes)
        return Tile(
            column_name,
            counts_by_row[row_name].get(column_name, EMPTY_COUNTS),
            label_count=inputs.label_counts.get(domain, {}).get(class_name, 0),
            is_expected=is_declared and class_name in model_classes,
            has_drifted=domain in inputs.drifted_domains,
        )

    def build_row(name: str) -> GridRow:
        shown_columns = _select_columns(column_names, counts_by_row[name])
        tiles = [build_tile(name, column_name) for column_name in shown_columns]
        if len(column_names) > 1:
            tiles.append(Tile(total_column_name, row_totals.get(name, EMPTY_COUNTS)))
        return GridRow(name, tiles)

    def rank_row(name: str) -> tuple[int, float]:
        return _rank_weakest([*counts_by_row[name].values(), row_totals.get(name, EMPTY_COUNTS)])

    tiles_per_row = min(len(column_names), _MAX_TILES_PER_ROW)
    open_row_count = len(row_names)
    if len(row_names) > _MAX_OPEN_ROWS:
        open_row_count = min(_MAX_OPEN_ROWS, _MAX_OPEN_TILES // tiles_per_row)
        row_names = sorted(row_names, key=rank_row)
    rows = [build_row(name) for name in row_names[: _MAX_TILES // tiles_per_row]]
    total_tiles = [
        Tile(name, column_totals.get(name, EMPTY_COUNTS))
        for name in _select_columns(column_names, column_totals)
    ]
    header = column_names + [total_column_name] * (len(column_names) > 1)
    return RecallGrid(
        row_noun=row_noun,
        column_names=header if len(column_names) <= _MAX_TABLE_COLUMNS else [],
        max_name_length=max(map(len, header)),
        open_rows=rows[:open_row_count],
        collapsed_rows=rows[open_row_count:],
        total_row=GridRow(total_row_name, total_tiles) if len(row_names) > 1 else None,
        omitted_row_count=len(row_names) - len(rows),
        omitted_tile_count=len(column_names) - tiles_per_row,
        level_counts=_count_levels(inputs, assessment),
    )


def _select_columns(names: list[str], counts_by_column: dict[str, RecallCounts]) -> list[str]:
    """Return all of `names` if they fit in a row, and otherwise the weakest first."""
    if len(names) <= _MAX_TILES_PER_ROW:
        return names
    ranked = sorted(counts_by_column, key=lambda name: _rank_weakest([counts_by_column[name]]))
    return list(dict.fromkeys([*ranked, *names[:_MAX_TILES_PER_ROW]]))[:_MAX_TILES_PER_ROW]


def _rank_weakest(results: Iterable[RecallCounts]) -> tuple[int, float]:
    """Return a sort key for the weakest of `results`: its severity, and then its recall."""
    return min(
        (
            _SEVERITY_ORDER.index(
                "inconclusive" if counts.is_inconclusive_failure else counts.level
            ),
            counts.recall if counts.image_count else 1,
        )
        for counts in results
    )


def _count_levels(inputs: AssessmentInputs, assessment: Assessment) -> Counter[QualityLevel]:
    """Count the cells that have a result, and as untested the possible cells that have none."""
    cells, model_classes = assessment.recall_table.cells, set(inputs.classes)
    level_counts = Counter(counts.level for counts in cells.values())
    possible_count = sum(len(inputs.get_possible_classes(domain)) for domain in inputs.domains)
    level_counts["untested"] += possible_count - sum(
        class_name in model_classes
        and class_name in inputs.domain_classes.get(domain, [class_name])
        for domain, class_name in cells
    )
    return level_counts
