"""One image in pieces: which are needed, and reading those that came."""

import hashlib
import io
import math
import tempfile
import threading
from dataclasses import astuple
from pathlib import Path

import numpy as np
import scipy
import shapely
from PIL import Image

from pathrag.nuclei import DETECTOR_MPP
from plugin_server.annotations.roi import area_of
from plugin_server.api.requests import Region, Scope
from plugin_server.api.uploads import BeginUploadRequest
from plugin_server.core.area import Area
from plugin_server.core.geometry import BoxPx, Rgb
from plugin_server.errors import LimitError, RequestError, writing
from plugin_server.slides.ground import Ground, classify_ground
from plugin_server.slides.slide import Slide
from plugin_server.slides.source import (
    GLASS,
    Level,
    Source,
    Window,
    not_colour,
    on_glass,
    stated_pixel_size,
)
from plugin_server.slides.tiles import TILE_PX, WIDEST_HALO_PX, Tile, TileGrid

PIECE_PX = 512
MAX_PIECES = 30_000
"""About 2,000 mm² at 0.5 µm/px, which is more than a glass slide holds."""
MAX_OVERVIEW_PX = 4096
_COARSEST_OVERVIEW_MPP = 20
_CONTEXT_UM = 1000


class Upload(Source):
    """A `Source` of one level. Pieces lie as they came in a file that vanishes with it."""

    def __init__(self, request: BeginUploadRequest, folder: Path) -> None:
        self._name = request.name
        self.pixel_size = stated_pixel_size(request.mpp_x, request.mpp_y)
        self.bounds: Window | None = Window(0, 0, request.width, request.height)
        self.levels: tuple[Level, ...] = (Level(request.width, request.height, 1),)
        slide = Slide(self, self._name, "", mpp=request.scope.mpp, crop=True)
        size = self.pixel_size = slide.pixel_size
        index_grid = TileGrid.over(slide, DETECTOR_MPP, TILE_PX)
        self.downsample = step = max(int(min(index_grid.step_x, index_grid.step_y)), 1)
        sides = math.ceil(request.width / step), math.ceil(request.height / step)
        self.levels = (Level(*sides, step),)
        self._grid = TileGrid(slide.box, step, step, PIECE_PX)
        if math.prod(self._grid.shape) > 4 * MAX_PIECES:
            raise _too_large()

        # Whole tiles of the index, with their halos, so that results equal those by path.
        area = area_of(request.scope, slide.box)
        context_um = _CONTEXT_UM if request.context_um is None else request.context_um
        # A study widens an area by somewhat more than it asks for, to keep the outline simple.
        margin = 1.2 * context_um / min(size.x_um, size.y_um) * np.array([-1, -1, 1, 1])
        wider = shapely.box(*(shapely.bounds(shapely.get_parts(area.outline_px)) + margin).T)
        around = Area.of(slide.box, None, shapely.union_all(wider)) if context_um else area
        self._covered, self._held = (_whole_tiles(index_grid, each) for each in (area, around))
        halo = WIDEST_HALO_PX * max(index_grid.step_x, index_grid.step_y)
        self._tiles = self._grid.tiles(Area(self._held.buffer(halo, join_style="mitre")))
        if request.overview:
            overview = _decode(request.overview, (MAX_OVERVIEW_PX,) * 2, "The overview")
            if request.width * size.x_um / overview.shape[1] <= _COARSEST_OVERVIEW_MPP:
                self._tiles = self._with_tissue(overview)
        if len(self._tiles) > MAX_PIECES:
            raise _too_large()

        self.size_bytes = 0
        self._pieces: dict[Tile, tuple[int, int, bytes]] = {}
        """Where each lies in the file, its length and its digest."""
        self._lock = threading.Lock()
        self._folder = folder
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    @property
    def pieces(self) -> list[Region]:
        return [Region(**vars(self._box(tile))) for tile in self._tiles]

    @property
    def missing(self) -> int:
        return len(self._tiles) - len(self._pieces)

    def put(self, index: int, image: bytes) -> None:
        if not 0 <= index < len(self._tiles):
            raise RequestError(f"This upload has no piece {index}. Send those of its plan.")
        tile = self._tiles[index]
        box = self._box(tile)
        wanted = box.height / self.downsample, box.width / self.downsample
        rows, columns, _ = _decode(image, (PIECE_PX + 1,) * 2, f"Piece {index}").shape
        if max(abs(rows - wanted[0]), abs(columns - wanted[1])) > 1:
            raise RequestError(
                f"Piece {index} is {columns} x {rows} px, not {wanted[1]:.0f} x {wanted[0]:.0f}. "
                f"Read it at a downsample of {self.downsample}."
            )
        digest = hashlib.sha256(image).digest()
        with self._lock, writing(self._folder):
            # A query may be reading it, and stores its work under the digest of what was there.
            if tile in self._pieces:
                if self._pieces[tile][2] == digest:
                    return
                raise RequestError(
                    f"Piece {index} was already sent, with other content. Begin a new upload."
                )
            self._file.seek(self.size_bytes)
            self._file.write(image)
            self._file.flush()
            self._pieces[tile] = self.size_bytes, len(image), digest
            self.size_bytes += len(image)

    def slide(self, scope: Scope) -> Slide:
        """What was sent, as a slide. The same pixels get one fingerprint, and so one index."""
        if self.missing:
            raise RequestError(
                f"{self.missing} pieces of this upload are missing. Send them first."
            )
        digest = hashlib.sha256(repr((astuple(self._grid), self._tiles)).encode())
        for tile in self._tiles:
            digest.update(self._pieces[tile][2])
        slide = Slide(self, self._name, digest.hexdigest()[:32], mpp=scope.mpp, crop=True)
        if not self._covered.covers(area_of(scope, slide.box).outline_px):
            raise RequestError("The query reaches past what was uploaded. Upload that area first.")
        slide.held_px = self._held
        return slide

    def read(self, level: int, window: Window) -> Rgb:
        pixels = np.full((window.height, window.width, 3), GLASS, np.uint8)
        rows, columns = (
            range(start // PIECE_PX, (start + length - 1) // PIECE_PX + 1)
            for start, length in ((window.y, window.height), (window.x, window.width))
        )
        for tile in self._pieces.keys() & {Tile(row, column) for row in rows for column in columns}:
            offset, length, _ = self._pieces[tile]
            with self._lock:
                self._file.seek(offset)
                image = self._file.read(length)
            y, x = tile.row * PIECE_PX - window.y, tile.column * PIECE_PX - window.x
            piece = _decode(image, (PIECE_PX + 1,) * 2, "A piece")[:PIECE_PX, :PIECE_PX]
            piece = piece[max(-y, 0) : window.height - y, max(-x, 0) : window.width - x]
            y, x = max(y, 0), max(x, 0)
            pixels[y : y + piece.shape[0], x : x + piece.shape[1]] = piece
        return pixels

    def colour_profile(self) -> bytes | None:
        return None

    def close(self) -> None:
        """A query has ended; others may follow. The file goes with the last reference to it."""

    def _box(self, tile: Tile) -> BoxPx:
        core = self._grid.core(tile)
        return core.intersection(self._grid.extent) or core

    def _with_tissue(self, overview: Rgb) -> list[Tile]:
        """Dark parts are kept too, so that the stain check sees what is not H&E."""
        showing = (classify_ground(overview) != Ground.GLASS) | (overview.max(axis=2) < 200)
        showing = scipy.ndimage.binary_dilation(showing, iterations=4)
        extent = self._grid.extent
        scale = [overview.shape[1] / extent.width, overview.shape[0] / extent.height] * 2

        def shows(tile: Tile) -> bool:
            left, top, right, bottom = (np.array(self._box(tile).corners) * scale).astype(int)
            return bool(showing[top : bottom + 1, left : right + 1].any())

        return list(filter(shows, self._tiles))


def _whole_tiles(grid: TileGrid, area: Area) -> shapely.Geometry:
    cores = [shapely.box(*grid.core(tile).corners) for tile in grid.tiles(area)]
    return shapely.union_all(cores).buffer(1e-3)


def _decode(data: bytes, largest: tuple[int, int], what: str) -> Rgb:
    """The size is checked before any pixel is decoded."""
    try:
        image = Image.open(io.BytesIO(data), formats=["PNG", "JPEG"])
        if image.width > largest[0] or image.height > largest[1]:
            raise Image.DecompressionBombError
        if image.mode not in ("RGB", "RGBA", "P"):
            raise not_colour(what, "a greyscale image")
        return on_glass(np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")))
    except Image.DecompressionBombError:
        raise LimitError(f"{what} exceeds {largest[0]} px a side. Send it smaller.") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise RequestError(f"{what} is not a whole PNG or JPEG. Send it again.") from error


def _too_large() -> LimitError:
    return LimitError(
        f"The image needs more than {MAX_PIECES} pieces. Check its pixel size, or select a part."
    )
