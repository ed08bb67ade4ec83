"""Draws the learning curve as an SVG image."""

import math

import pandas as pd

WIDTH, HEIGHT = 640, 340
LEFT, RIGHT, TOP, BOTTOM = 56, 440, 40, 290  # the edges of the plot area
TICK_STEP = 5  # percentage points
MIN_LABEL_SPACING = 16  # pixels between the labels of two lines
LINE_STYLES = (
    'stroke="#0b5cad"',
    'stroke="#0b5cad" stroke-dasharray="6 4"',
    'stroke="#b35900"',
)


def draw_learning_curve(accuracies: pd.DataFrame, title: str) -> str:
    """Return the plot of percentages, with a row per line and a column per label count."""
    low = TICK_STEP * math.floor(accuracies.min(axis=None) / TICK_STEP)
    high = TICK_STEP * math.ceil(accuracies.max(axis=None) / TICK_STEP)
    x_step = (RIGHT - LEFT) / (len(accuracies.columns) - 1)
    x_positions = [round(LEFT + index * x_step) for index in range(len(accuracies.columns))]

    def compute_y(accuracy: float) -> int:
        return round(BOTTOM - (BOTTOM - TOP) * (accuracy - low) / (high - low))

    elements = [
        f"<title>{title}</title>",
        f'<rect width="{WIDTH}" height="{HEIGHT}" fill="white"/>',
        _draw_text(12, 22, title, "start"),
        _draw_text((LEFT + RIGHT) // 2, BOTTOM + 40, "labels per class at the new site", "middle"),
    ]
    for tick in range(low, high + 1, TICK_STEP):
        y = compute_y(tick)
        elements.append(f'<path d="M{LEFT} {y}H{RIGHT}" stroke="#ddd"/>')
        elements.append(_draw_text(LEFT - 8, y + 4, f"{tick}%", "end"))
    for x, label_count in zip(x_positions, accuracies.columns, strict=True):
        elements.append(_draw_text(x, BOTTOM + 20, label_count, "middle"))

    style_by_name = dict(zip(accuracies.index, LINE_STYLES, strict=True))
    label_y = 0
    for name, line in accuracies.sort_values(accuracies.columns[-1], ascending=False).iterrows():
        attributes = f'{style_by_name[name]} stroke-width="2.5" fill="none"'
        y_positions = list(map(compute_y, line))
        points = " ".join(f"{x},{y}" for x, y in zip(x_positions, y_positions, strict=True))
        label_y = max(y_positions[-1], label_y + MIN_LABEL_SPACING)
        elements.append(f'<polyline points="{points}" {attributes}/>')
        elements.append(f'<path d="M{RIGHT + 10} {label_y}h18" {attributes}/>')
        elements.append(_draw_text(RIGHT + 34, label_y + 4, name, "start"))
    opening_tag = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{HEIGHT}" '
        f'viewBox="0 0 {WIDTH} {HEIGHT}" role="img" font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening_tag, *elements, "</svg>", ""])


def _draw_text(x: int, y: int, text: object, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="#222">{text}</text>'
