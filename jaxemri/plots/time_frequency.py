"""The data's time-frequency plane, with the tracks of sources on it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..constants import DAY
from ..data.container import Data
from ..errors import InputError
from ..likelihood.spectrogram import Tracks, compute_spectrogram
from .figures import create_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_time_frequency(data: Data, tracks: Sequence[Tracks]) -> "Figure":
    """Whitened power on the left, and the same with each source's tracks on the right."""
    if not tracks:
        raise InputError("give the tracks of at least one candidate; they set the band to show")
    f = np.concatenate([source.frequencies[np.isfinite(source.frequencies)] for source in tracks])
    t, frequencies, power = compute_spectrogram(data, 0.9 * f.min(), 1.05 * f.max(), tracks)
    figure = create_figure(11, 5.5)
    figure.subplots_adjust(left=0.06, right=0.95, bottom=0.1, top=0.94, wspace=0.04)
    unmarked, marked = figure.subplots(1, 2, sharex=True, sharey=True)
    extent = (t[0] / DAY, t[-1] / DAY, 1e3 * frequencies[0], 1e3 * frequencies[-1])
    style = {"origin": "lower", "aspect": "auto", "cmap": "Greys", "vmin": 0.8, "vmax": 3.0}
    images = [axes.imshow(power, extent=extent, **style) for axes in (unmarked, marked)]
    # One colour and one legend entry for each (n, l), whichever source it belongs to.
    for index, (n, l) in enumerate(sorted({pair for each in tracks for pair in each.multiplets})):
        marked.plot([], [], f"C{index}", label=f"n = {n}, l = {l}")
        for source in tracks:
            if (n, l) in source.multiplets:
                f = source.frequencies[source.multiplets.index((n, l))]
                marked.plot(source.t / DAY, 1e3 * f.T, f"C{index}", lw=0.8)
    unmarked.set(title="Data", xlabel="time [days]", ylabel="frequency [mHz]")
    marked.set(title="With the tracks found (each with every m)", xlabel="time [days]")
    marked.set(xlim=extent[:2], ylim=extent[2:])
    marked.legend(loc="upper left", fontsize="small", ncols=2)
    figure.colorbar(
        images[1],
        ax=[unmarked, marked],
        pad=0.02,
        fraction=0.05,
        label="power in A and E over the noise's",
    )
    return figure
