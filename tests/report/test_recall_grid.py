import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from shiftgraph.evaluation.assessment import assess_model
from shiftgraph.evaluation.assessment_inputs import AssessmentInputs, DistributionShift
from shiftgraph.evaluation.metrics import evaluate_predictions
from shiftgraph.report.recall_grid import build_recall_grid
from shiftgraph.stats.intervals import compute_wilson_interval


@st.composite
def draw_outcomes(draw, cells):
    """Return cell -> (correct count, image count), from mixtures that give every level."""
    image_counts = st.sampled_from(draw(st.sampled_from([[30], [0, 30], [0, 1, 3, 5, 7, 30]])))
    error_counts = st.sampled_from(draw(st.sampled_from([[2, 0, 6, 30], [6, 0], [1, 0], [0]])))
    counts = {cell: draw(image_counts) for cell in cells}
    return {cell: (max(n - draw(error_counts), 0), n) for cell, n in counts.items() if n}


def build_cv_estimate(outcomes, extrapolated_recall):
    if not outcomes:
        return None
    correct_count, image_count = map(sum, zip(*outcomes.values(), strict=True))
    recall, low, high = compute_wilson_interval(correct_count / image_count, image_count)
    return {
        "observed": {"recall": recall, "low": low, "high": high} if image_count >= 5 else None,
        "missing": {"recall": extrapolated_recall, "low": 0, "high": 1},
        "cells": [
            {"domain": domain, "class": name, "hidden": False, "right": right, "images": images}
            for (domain, name), (right, images) in outcomes.items()
        ],
    }


def build_test_result(outcomes, classes, observed_cells):
    rows = [
        (domain, name, name if index < correct_count else "A" if name == "unknown" else "unknown")
        for (domain, name), (correct_count, image_count) in outcomes.items()
        for index in range(image_count)
    ]
    samples = pd.DataFrame(rows, columns=["domain", "truth", "label"])
    samples = samples.assign(closest="A", confidence=0.9)
    return evaluate_predictions(samples, classes, observed_cells) if rows else None


@st.composite
def draw_inputs(draw):
    classes, domains = (
        list("ABC"[: draw(st.integers(2, 3))]),
        list("abcd"[: draw(st.integers(1, 4))]),
    )
    domain_classes = draw(st.sampled_from([{}, {domains[-1]: ["A"]}]))
    cells = [(d, name) for d in domains for name in domain_classes.get(d, classes)]
    missing_cells = draw(st.sets(st.sampled_from(cells), max_size=3))
    observed_cells = [cell for cell in cells if cell not in missing_cells]
    label_counts = {d: {name: 30 for other, name in observed_cells if other == d} for d in domains}
    test_cells = draw(st.sampled_from([cells, [*cells, ("a", "unknown")], []]))
    statuses = st.sampled_from(["pictures", "new", "mix"])
    shift = st.builds(
        DistributionShift, st.just(["a"]), statuses, st.just("Changed."), st.booleans()
    )
    return AssessmentInputs(
        classes,
        domains,
        label_counts,
        build_cv_estimate(draw(draw_outcomes(observed_cells)), draw(st.sampled_from([0.1, 0.99]))),
        build_test_result(draw(draw_outcomes(test_cells)), classes, observed_cells),
        shifts=draw(st.lists(shift, max_size=1)),
        domain_classes=domain_classes,
    )


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(draw_inputs())
def test_headline_and_grid_never_disagree(inputs):
    assessment = assess_model(inputs)
    grid = build_recall_grid(inputs, assessment)
    rows = [*grid.open_rows, *filter(None, [grid.total_row])]
    tiles = [(row.name, tile) for row in rows for tile in row.tiles if not tile.is_blank]
    shown_levels = {tile.counts.level for _, tile in tiles}
    shown_levels |= {accuracy.level for accuracy in assessment.overall.values()}
    untested_statuses = {shift.status for shift in inputs.shifts if not shift.is_tested}

    if "poor" in shown_levels or "pictures" in untested_statuses:
        assert assessment.level == "poor"
    elif "fair" in shown_levels or "new" in untested_statuses:
        assert assessment.level == "fair"
    else:
        assert assessment.level in ("good", "untested")
    if assessment.level == "good":
        known_tiles = [tile for name, tile in tiles if "unknown" not in (name, tile.name)]
        assert {tile.counts.level for tile in known_tiles} == {"good"}
    if any(tile.counts.is_inconclusive_failure for _, tile in tiles):
        assert "did well" not in assessment.headline
    assert ("drifted" in assessment.headline) == any(tile.has_drifted for _, tile in tiles)

    cell_tiles = [tile for _, tile in tiles if tile.label_count is not None]
    assert grid.level_counts.total() == len(cell_tiles)
    for tile in cell_tiles:
        if tile.has_drifted or not tile.label_count:
            assert tile.counts.is_measured or tile.counts.level == "untested"
    test_cells = inputs.test_result["cells"] if inputs.test_result else []
    shown_tests = [t.counts if t.counts.is_measured else t.counts.small_test for t in cell_tiles]
    assert sorted((test.correct_count, test.image_count) for test in shown_tests if test) == sorted(
        (cell["right"], cell["images"]) for cell in test_cells
    )


def test_grid_of_millions_of_cells_keeps_its_weakest():
    names = [f"{index}" for index in range(3000)]
    cells = [{"domain": "2999", "class": "2998", "hidden": False, "right": 1, "images": 9}]
    inputs = AssessmentInputs(names, names, {}, {"observed": None, "missing": None, "cells": cells})
    grid = build_recall_grid(inputs, assess_model(inputs))
    rows = grid.open_rows + grid.collapsed_rows
    assert sum(tile.label_count is not None for row in rows for tile in row.tiles) == 20_000
    assert (rows[0].name, rows[0].tiles[0].name) == ("2998", "2999")
    assert grid.level_counts == {"poor": 1, "untested": 3000**2 - 1}
