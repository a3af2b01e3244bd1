"""Writes each point's label beside it, where it covers no other label and no point."""

import math
from collections.abc import Iterator, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

# In points: from a point to the nearest edge of its label. Beyond the first, a line joins them.
_DISTANCES = (5, 14, 24, 36, 50, 66, 84, 104)
# In degrees, the diagonals first, since lines through a point are level or upright.
_DIRECTIONS = (40, 140, -40, -140, 0, 180, 90, -90, 20, 160, -20, -160, 65, 115, -65, -115)
_POINT_RADIUS, _GAP = 3, 1
# Text's width varies with the file's format and resolution.
_WIDTH_ALLOWANCE = 1.08


def _places(x: float, y: float, size: Bbox, pixels: float) -> Iterator[tuple[Bbox, int]]:
    """In pixels, nearest first, each with its distance."""
    for distance in _DISTANCES:
        for angle in map(math.radians, _DIRECTIONS):
            across, up = round(math.cos(angle), 6), math.sin(angle)
            side = 0.5 if across == 0 else float(across < 0)
            left = x + across * distance * pixels - side * size.width
            bottom = y + up * distance * pixels - (1 - up) * size.height / 2
            yield Bbox.from_bounds(left, bottom, size.width, size.height), distance


def place(
    figure: Figure, axes: Axes, points: Sequence[tuple[float, float]], texts: Sequence[str]
) -> None:
    """Call it last, since it fixes the figure's layout."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    axes.set_autoscale_on(False)
    pixels, frame = figure.dpi / 72, axes.get_window_extent()
    centres = axes.transData.transform(points)
    taken = [Bbox([centre, centre]).padded(_POINT_RADIUS * pixels) for centre in centres]

    def faults(candidate: tuple[Bbox, int]) -> int:
        box = candidate[0]
        is_inside = frame.contains(box.x0, box.y0) and frame.contains(box.x1, box.y1)
        return box.count_overlaps(taken) + (0 if is_inside else len(taken))

    to_data = axes.transData.inverted()
    for point, (x, y), text in zip(points, centres, texts, strict=True):
        label = axes.text(*point, text, fontsize=7.5, va="bottom", zorder=4)
        size = label.get_window_extent().expanded(_WIDTH_ALLOWANCE, 1)
        box, distance = min(_places(x, y, size, pixels), key=faults)
        side, edge = ("right", box.x1) if box.x1 < x else ("left", box.x0)
        label.set(ha=side, position=to_data.transform((edge, box.y0)))
        taken.append(box.padded(_GAP * pixels))
        if distance > _DISTANCES[0]:
            nearest = min(max(x, box.x0), box.x1), min(max(y, box.y0), box.y1)
            axes.plot(*to_data.transform([(x, y), nearest]).T, color="#7f8c8d", linewidth=0.5)
