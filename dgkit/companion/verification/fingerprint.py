"""Summary statistics of a figure's data, with which verification detects a change."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection, QuadMesh
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from dgkit.companion.verification.evidence import make_measurement


def compute_figure_fingerprint(figure: Figure, tolerance: float) -> list[list]:
    """Return the mean and standard deviation of each line, scatter, set of bars and image.

    ``tolerance`` is a fraction of the axis range or color range. Bands, contours and error
    bars are excluded: they are derived from the other data, and are numerically unstable.
    """
    return [
        make_measurement(
            f"panel {panel}, {name}, {statistic.__name__}",
            statistic(finite),
            tolerance * span,
        )
        for panel, ax in enumerate(figure.axes, 1)
        if ax.get_label() != "<colorbar>"
        for name, values, span in _iter_plotted_values(ax)
        if len(finite := values[np.isfinite(values)])
        for statistic in (np.mean, np.std)
    ]


def _iter_plotted_values(ax: Axes) -> Iterator[tuple[str, np.ndarray, float]]:
    scatters = [c for c in ax.collections if isinstance(c, PathCollection)]
    bars = [p.get_bbox().p1 for p in ax.patches if isinstance(p, Rectangle)]
    shapes: dict[str, list] = {
        "line": [line.get_xydata() for line in ax.lines],
        "scatter": [scatter.get_offsets() for scatter in scatters],
        "bars": [bars] if bars else [],
    }
    # Apply the axis scale, so that on a log axis the tolerance is a fraction of its length.
    spans = np.ptp(ax.transScale.transform(ax.viewLim.get_points()), axis=0)
    for artist_type, group in shapes.items():
        for number, points in enumerate(group, 1):
            scaled = ax.transScale.transform(np.asarray(points, dtype=float).reshape(-1, 2))
            for axis, values, span in zip("xy", scaled.T, spans, strict=True):
                yield f"{artist_type} {number} {axis}", values, span
    meshes = [c for c in ax.collections if isinstance(c, QuadMesh)]
    for number, image in enumerate([*ax.images, *meshes], 1):
        values = np.ma.compressed(np.ma.asarray(image.get_array(), dtype=float))
        low, high = image.get_clim()
        yield f"image {number}", values, (high or 0) - (low or 0)
