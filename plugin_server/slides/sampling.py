"""What a few windows on a file's tissue tell: its sharpest focal plane, and its range of values."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy

from plugin_server.slides.source import Level, Source, Window

_SIDE_PX, _ACROSS, _COMPARED = 256, 8, 12


def spread_windows(level: Level) -> Iterator[Window]:
    """Windows on an even grid, which cover a small level whole."""
    width, height = min(level.width, _SIDE_PX), min(level.height, _SIDE_PX)
    for y in np.linspace(0, level.height - height, min(-(-level.height // height), _ACROSS)):
        for x in np.linspace(0, level.width - width, min(-(-level.width // width), _ACROSS)):
            yield Window(int(x), int(y), width, height)


def sharpest(planes: Sequence[Source]) -> int:
    """The position of the plane with the most detail where the tissue is most stained."""
    first = planes[0]
    finest, coarsest, places = first.levels[0], first.levels[-1], []
    width, height = min(finest.width, _SIDE_PX), min(finest.height, _SIDE_PX)
    for window in spread_windows(coarsest):
        colour = np.ptp(first.read(len(first.levels) - 1, window), axis=2).astype(np.float32)
        colour = scipy.ndimage.uniform_filter(colour, max(int(_SIDE_PX / coarsest.downsample), 1))
        y, x = np.unravel_index(colour.argmax(), colour.shape)
        left = np.clip((window.x + x) * coarsest.downsample - width / 2, 0, finest.width - width)
        top = np.clip((window.y + y) * coarsest.downsample - height / 2, 0, finest.height - height)
        places.append((colour.max(), Window(int(left), int(top), width, height)))
    windows = [window for _, window in sorted(places, key=lambda at: -at[0])[:_COMPARED]]

    def detail(plane: Source) -> float:
        greens = (plane.read(0, window)[..., 1].astype(np.float32) for window in windows)
        return sum(scipy.ndimage.gaussian_laplace(green, 1.2).var() for green in greens)

    details = np.array([detail(plane) for plane in planes])
    return int(np.argmax(details >= 0.99 * details.max()))  # rounding must not decide a tie
