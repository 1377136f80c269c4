# SPDX-License-Identifier: Apache-2.0
"""Makes matplotlib return each figure once, in the call that drew it. `shims.py` installs it in the fork server."""

import functools
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from matplotlib import pyplot
from matplotlib._pylab_helpers import Gcf
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from taco_reward.sandbox.workspace import Workspace


class Figures:
    """Replaces `show` and `savefig`. A drawing is one figure between two changes, which matplotlib reports."""

    def __init__(self, workspace: Callable[[], Workspace]) -> None:
        self._workspace = workspace
        self._drawings: WeakKeyDictionary[Figure, object] = WeakKeyDictionary()  # of figures unchanged since output
        self._old: WeakSet[Figure] = WeakSet()  # unchanged since they were shown, or since an earlier call
        self._delivered: WeakSet[Figure] = WeakSet()  # shown or saved in this call
        self._closed: WeakKeyDictionary[Figure, None] = WeakKeyDictionary()  # by us, in order
        self._last_shown: Figure | None = None
        self._native_save = Figure.savefig

    def install(self) -> None:
        pyplot.switch_backend("agg")
        for owner, name, replacement in (
            (Figure, "show", lambda figure, *_, **__: self._show(figure)),
            (Figure, "savefig", lambda figure, *args, **kwargs: self._save(figure, *args, **kwargs)),
            (pyplot, "show", lambda *_, **__: self._show_all()),
            (pyplot, "savefig", lambda *args, **kwargs: self._save(self._current(), *args, **kwargs)),
        ):
            setattr(owner, name, functools.wraps(getattr(owner, name))(replacement))

    def end_call(self, failed: bool) -> None:
        """Close what this call delivered or left half drawn, so that the next one does not draw over it."""
        for figure in [*self._open(), *self._closed]:
            self._watch(figure)
            self._old.add(figure)
            if failed or figure in self._delivered:
                self._close(figure)
        self._delivered.clear()
        self._last_shown = None

    def display(self, artists: list[Artist]) -> None:
        """Return the figures that hold `artists`. They stay open, since the code may go on to finish them."""
        for figure in dict.fromkeys(artist.figure.figure for artist in artists if artist.figure):  # past a subfigure
            if not _blank(figure):
                self._return(figure)

    def _current(self) -> Figure:
        # `plt.show()` and then `plt.savefig()` would save a new, blank figure.
        return pyplot.gcf() if pyplot.get_fignums() or self._last_shown is None else self._last_shown

    def _save(self, figure: Figure, *args: Any, **kwargs: Any) -> None:
        drawing = self._drawings.get(figure, object())
        with self._workspace().saving(drawing):
            self._native_save(figure, *args, **kwargs)
        self._deliver(figure, drawing)

    def _return(self, figure: Figure) -> object:
        """Add the figure's drawing to this call's images."""

        def render() -> Image.Image:
            canvas = figure.canvas if isinstance(figure.canvas, FigureCanvasAgg) else FigureCanvasAgg(figure)
            canvas.draw()
            return Image.fromarray(np.asarray(canvas.buffer_rgba()))

        drawing = self._drawings.get(figure, object())
        self._workspace().show_drawing(drawing, render)
        return drawing

    def _show(self, figure: Figure) -> None:
        self._deliver(figure, self._return(figure))
        self._old.add(figure)
        self._last_shown = figure

    def _show_all(self) -> None:
        """Show what this call drew or changed; failing that, what an earlier one drew and never delivered."""
        still_open = self._open()
        drawn = [figure for figure in dict.fromkeys([*self._closed, *still_open]) if not _blank(figure)]
        try:
            changed = [figure for figure in drawn if figure not in self._old]
            for figure in changed or [figure for figure in drawn if figure in still_open]:
                self._show(figure)
        finally:
            for figure in still_open:
                self._close(figure)

    def _open(self) -> list[Figure]:
        managers = sorted(Gcf.get_all_fig_managers(), key=lambda manager: manager.num)
        return [manager.canvas.figure for manager in managers]

    def _close(self, figure: Figure) -> None:
        """The code may still hold the figure, change it and call `plt.show()` again."""
        pyplot.close(figure)
        self._closed[figure] = None
        self._watch(figure)
        self._old.add(figure)

    def _deliver(self, figure: Figure, drawing: object) -> None:
        self._drawings[figure] = drawing
        self._delivered.add(figure)
        self._watch(figure)

    def _watch(self, figure: Figure) -> None:
        figure.stale_callback = self._changed

    def _changed(self, figure: Any, _: bool) -> None:
        self._drawings.pop(figure, None)
        self._old.discard(figure)


def _blank(figure: Figure) -> bool:
    return figure.get_children() == [figure.patch]
