"""Notebook output: computed Markdown, source listings, figures and interactive plots."""

import inspect
import io
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import ipywidgets
import matplotlib
import numpy as np
import torch
from IPython import get_ipython
from IPython.display import Markdown, display
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from PIL import Image

from lpslib.store import write_atomically

DPI = 90
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
# Paul Tol's vibrant and muted colors, excluding the main methods' `plots.METHOD_COLORS`.
LINE_COLORS = ["#009988", "#AA4499", "#999933", "#332288", "#CC6677", "#33BBEE", "#882255"]


def configure_notebook() -> None:
    """Seed torch, set the Matplotlib style, and register a PNG formatter for `Figure` outputs."""
    torch.manual_seed(0)
    matplotlib.rc("font", size=9)
    matplotlib.rc("axes", titlesize=10, prop_cycle=cycler(color=LINE_COLORS))
    matplotlib.rc("axes.spines", top=False, right=False)
    matplotlib.rc("legend", frameon=False)
    if shell := get_ipython():
        shell.display_formatter.formatters["image/png"].for_type(Figure, encode_png)


def encode_png(figure: Figure) -> bytes:
    """Render `figure` as a PNG at `DPI`, without version metadata."""
    buffer = io.BytesIO()
    options = {"compress_level": 3}  # fast compression reduces slider latency
    figure.savefig(buffer, format="png", dpi=DPI, metadata={"Software": None}, pil_kwargs=options)
    return buffer.getvalue()


def display_markdown(*sentences: str) -> None:
    """Display `sentences`, joined by spaces, as Markdown. Use it for text with computed values."""
    display(Markdown(" ".join(sentences)))


def display_source(*objects: Any) -> None:
    """Display the source code of functions or classes as one highlighted block."""
    code = "\n\n".join(textwrap.dedent(inspect.getsource(definition)) for definition in objects)
    display_markdown(f"```python\n{code}```")


def save_figure(figure: Figure, output_directory: str | None, name: str) -> Figure:
    """Return `figure`, after saving it as `name`.png in `output_directory` if that is set."""
    if output_directory:
        with write_atomically(Path(output_directory, f"{name}.png")) as temporary_path:
            temporary_path.write_bytes(encode_png(figure))
    return figure


def write_gif(path: Path, frames: Sequence[np.ndarray], fps: float) -> None:
    """Write (H, W, 3) uint8 `frames` to `path` as a looping GIF at `fps` frames per second.

    All frames share one palette without dithering, so a frame stores only the changed pixels.
    """
    palette = Image.fromarray(np.vstack(frames[::8])).quantize(127, Image.Quantize.MAXCOVERAGE, 2)
    first, *remaining = (
        Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE)
        for frame in frames
    )
    with write_atomically(path) as temporary_path:
        first.save(
            temporary_path, save_all=True, append_images=remaining, duration=1000 / fps, loop=0
        )


def create_slider(options: Sequence[Any], value: Any = None) -> ipywidgets.SelectionSlider:
    """Create a slider over `options`, set to `value` (default: the first option).

    It updates only on release, so that dragging does not queue redraws.
    """
    return ipywidgets.SelectionSlider(
        options=list(options),
        value=options[0] if value is None else value,
        continuous_update=False,
        style={"description_width": "9em"},
        layout={"width": "36em"},
    )


class Explorer:
    """A figure that is redrawn when a slider changes. Without a kernel, it displays as a PNG.

    Args:
        plot: A function that takes each slider's value as a keyword argument and returns a figure.
        **sliders: The slider for each parameter of `plot`.
    """

    def __init__(self, plot: Callable[..., Figure], **sliders: ipywidgets.SelectionSlider) -> None:
        self.plot, self.sliders = plot, sliders
        self.image = ipywidgets.Image(value=encode_png(plot(**self.values)), format="png")
        for name, slider in sliders.items():
            # An exception in a widget callback does not fail the cell, so test both extremes now.
            for extreme in (slider.options[0], slider.options[-1]):
                plot(**self.values | {name: extreme})
            slider.description = name.replace("_", " ")
            slider.observe(self._redraw, "value")
        children = [*sliders.values(), self.image]
        self.box = ipywidgets.VBox(children, layout={"align_items": "flex-start"})

    @property
    def values(self) -> dict[str, Any]:
        """The current value of each slider, keyed by parameter name."""
        return {name: slider.value for name, slider in self.sliders.items()}

    def _redraw(self, _: object) -> None:
        self.image.value = encode_png(self.plot(**self.values))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        static_bundle = {
            "image/png": bytes(self.image.value),
            "text/plain": f"<Explorer {self.values}>",
        }
        return self.box._repr_mimebundle_() | static_bundle
