"""Figures with sliders that need no server, because every frame is rendered in advance.

The output is a static image, with the other frames in an HTML attribute. A script adds the
sliders. Where scripts are disabled, as in an untrusted notebook, the static image remains,
with a notice that the script would have removed.
"""

import base64
import io
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from itertools import product
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from PIL import Image

from dgkit.companion import style
from dgkit.companion.show import display_with_evidence
from dgkit.companion.verification.evidence import make_measurement
from dgkit.companion.verification.fingerprint import compute_figure_fingerprint
from dgkit.errors import InputError, check_number

MAX_FRAMES = 100
_STATIC_NOTICE = (
    '<p class="static-notice"><i>The sliders need JavaScript. In Jupyter, run the cells '
    "up to this one, or choose Trust Notebook in the command palette.</i></p>"
)


@dataclass(frozen=True)
class Slider:
    """A slider of :func:`figure`.

    Parameters
    ----------
    label : str
        The name shown beside the slider.
    values : sequence
        The values, from left to right.
    start : object
        The initial value, which the static image shows.
    template : str, default="{}"
        A ``str.format`` template that converts a value to text.

    Examples
    --------
    >>> Slider("Recall", [0.8, 0.9], start=0.9, template="{:.0%}").texts
    ['80%', '90%']
    """

    label: str
    values: Sequence[Any]
    start: Any
    template: str = "{}"

    def __post_init__(self) -> None:
        if len(self.texts) < 2 or len(set(self.texts)) < len(self.texts):
            raise InputError(
                f"The slider {self.label!r} needs two or more values that are "
                f"distinct when formatted, got {self.texts}."
            )
        if self.start not in list(self.values):
            raise InputError(
                f"start={self.start!r} is not in the values of the slider {self.label!r}."
            )

    @property
    def texts(self) -> list[str]:
        """The values, formatted with ``template``."""
        return [self.template.format(value) for value in self.values]


class _Frame(NamedTuple):
    images: list[str]
    alts: list[str]
    readout: str


def figure(
    draw: Callable[..., Mapping[str, float]],
    *sliders: Slider,
    panels: Sequence[str],
    readout: str,
    caption: str,
    height: float = 3.5,
    tolerance: float = 0.01,
    readout_tolerance: float = 0,
) -> None:
    """Display a figure controlled by one or two sliders. All text is plain, without TeX.

    Parameters
    ----------
    draw : callable
        ``draw(*axes, *values)`` gets an Axes for each panel and a value for each slider,
        and returns the numbers for ``readout``, by name. It should fix its axis limits. All
        frames use the layout of the initial frame, so that the axes do not move.
    *sliders : Slider
        One or two sliders, with at most ``MAX_FRAMES`` combinations of values.
    panels : sequence of str
        The titles of one or two panels. On a phone, the second is placed below the first.
    readout : str
        A ``str.format`` template that describes a frame. It also ends each alt text.
    caption : str
        The caption of the figure.
    height : float, default=3.5
        Height in inches.
    tolerance : float, default=0.01
        Maximum difference of the plots from the record, as a fraction of each axis range.
        Plots are compared at the initial position and at the sliders' endpoints.
    readout_tolerance : float, default=0
        Maximum absolute difference of the readout numbers from the record, in every frame.
    """
    check_number("the number of sliders", len(sliders), 1, 2)
    check_number("the number of panels", len(panels), 1, 2)
    value_counts = [len(slider.values) for slider in sliders]
    check_number("the number of frames", math.prod(value_counts), 2, MAX_FRAMES)
    start = tuple(list(slider.values).index(slider.start) for slider in sliders)
    verified_positions = {
        start,
        *product(*((0, value_count - 1) for value_count in value_counts)),
    }
    measurements = [make_measurement(text, "", 0) for text in (caption, readout, *panels)]
    frames: dict[tuple, _Frame] = {}
    boxes: list[Bbox] = []
    for position in sorted(product(*map(range, value_counts)), key=lambda p: p != start):
        slider_indices = list(zip(sliders, position, strict=True))
        frame_label = "; ".join(
            f"{slider.label}: {slider.texts[i]}" for slider, i in slider_indices
        )
        figures = [_create_panel(title, len(panels), height) for title in panels]
        values = [slider.values[i] for slider, i in slider_indices]
        readout_values = draw(*(fig.axes[0] for fig in figures), *values)
        boxes = boxes or [_compute_axes_box(fig) for fig in figures]
        try:
            readout_text = readout.format(**readout_values)
        except KeyError as key:
            raise InputError(f"readout names {key}, which draw did not return.") from None
        frames[position] = _Frame(
            [_encode_panel(fig, box) for fig, box in zip(figures, boxes, strict=True)],
            [f"{title}. {frame_label}. {readout_text}" for title in panels],
            readout_text,
        )
        for name, value in readout_values.items():
            measurements.append(
                make_measurement(f"{frame_label}; {name}", value, readout_tolerance)
            )
        if position in verified_positions:
            measurements += [
                [f"{frame_label}; {title}, {label}", *rest]
                for title, fig in zip(panels, figures, strict=True)
                for label, *rest in compute_figure_fingerprint(fig, tolerance)
            ]
    display_with_evidence(
        {"text/html": _render_html(sliders, frames, start, caption)},
        "sliders",
        measurements,
    )


def ring(ax: Axes, x: float, y: float) -> None:
    """Circle the point ``(x, y)``, to mark the sliders' current position on a curve."""
    ax.plot(x, y, "o", color=style.BLACK, markersize=14, fillstyle="none", clip_on=False)


def _create_panel(title: str, panel_count: int, height: float) -> Figure:
    fig, ax = style.subplots(height=height)
    plt.close(fig)  # Still drawable, but the notebook will not display it separately.
    fig.set_figwidth(style.WIDTH / panel_count)
    ax.set_title(title, parse_math=False)
    return fig


def _compute_axes_box(fig: Figure) -> Bbox:
    fig.draw_without_rendering()
    return fig.axes[0].get_position(original=True).frozen()


def _encode_panel(fig: Figure, box: Bbox) -> str:
    """Return the panel as a data URL in WebP, which is half the size of PNG."""
    rendered, compressed = io.BytesIO(), io.BytesIO()
    fig.set_layout_engine(None)
    fig.axes[0].set_position(box)
    fig.savefig(rendered, format="tiff", dpi=150, facecolor="white")
    # Fewer intensity levels compress better. A per-frame palette would make colors flicker.
    rounded = Image.open(rendered).convert("RGB").point(lambda level: level | 7)
    rounded.save(compressed, "webp", lossless=True)
    return "data:image/webp;base64," + base64.b64encode(compressed.getvalue()).decode()


def _render_html(
    sliders: Sequence[Slider], frames: dict[tuple, _Frame], start: tuple, caption: str
) -> str:
    initial_frame, package = frames[start], files(__package__)
    images = "".join(
        f'<img src="{image}" alt="{escape(alt)}" width="{760 // len(initial_frame.images)}">'
        for image, alt in zip(initial_frame.images, initial_frame.alts, strict=True)
    )
    controls = "".join(
        f'<div class="setting"><span>{escape(slider.label)}:</span> '
        f"<b>{escape(slider.texts[i])}</b></div>"
        for slider, i in zip(sliders, start, strict=True)
    )
    data = {
        "sliders": [
            {"label": slider.label, "texts": slider.texts, "start": i}
            for slider, i in zip(sliders, start, strict=True)
        ],
        "frames": {
            ",".join(map(str, position)): frame._asdict()
            for position, frame in frames.items()
        },
    }
    return (
        f'<figure class="sliders mathjax_ignore"><div class="panels">{images}</div>'
        f"{_STATIC_NOTICE}{controls}"
        f'<p class="readout" aria-live="polite">{escape(initial_frame.readout)}</p>'
        f"<figcaption><b>Figure.</b> {escape(caption)}</figcaption>"
        f'<dgkit-sliders data-figure="{escape(json.dumps(data, ensure_ascii=False))}">'
        "</dgkit-sliders></figure>"
        f"<style>{(package / 'sliders.css').read_text(encoding='utf-8')}</style>"
        f"<script>{(package / 'sliders.js').read_text(encoding='utf-8')}</script>"
    )
