"""An open slide, the area asked about, and the means to study it."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import shapely
from numpy.typing import NDArray

from pathrag.nuclei import Nuclei
from pathrag.stain import Stain
from plugin_server.api.requests import Scope
from plugin_server.core.area import Area
from plugin_server.core.jobs import Job
from plugin_server.core.lazy import cached_property
from plugin_server.core.settings import Settings
from plugin_server.errors import StorageError, UnreadableSlideError, UnsuitableSlideError
from plugin_server.index.areas import area_px
from plugin_server.index.builder import build
from plugin_server.index.quota import keep_in_use, make_room, record_use
from plugin_server.index.stain import sample_stain
from plugin_server.index.store import SlideIndex
from plugin_server.slides.ground import Ground
from plugin_server.slides.slide import Slide
from plugin_server.slides.tiles import Tile
from plugin_server.workers.pool import WorkerPool

T = TypeVar("T")
COARSEST_MPP = 1.2
_COARSE_MPP = 0.7
_SAME_SCALE = 0.1
_NOTABLE_INK_MM2 = 0.05
_DAMAGED = "The file is damaged"


@dataclass
class Study:
    """Lives for one request. Each property does its work when first read."""

    slide: Slide
    area: Area
    scope: Scope
    settings: Settings
    pool: WorkerPool
    job: Job
    new_tiles: int = 0
    sizes: dict[Tile, int] = field(default_factory=dict)
    """The bytes of each indexed tile's nuclei, as `complete` left them."""
    _notes: list[str] = field(default_factory=list)
    _complete: bool = False
    _unread: set[Tile] = field(default_factory=set)
    _unstored: dict[Tile, tuple[NDArray[np.uint8], Nuclei]] = field(default_factory=dict)
    _nuclei: Nuclei | None = None

    @cached_property
    def index(self) -> SlideIndex:
        index = SlideIndex(self.settings.cache, self.slide)
        record_use(index.folder)
        return index

    @property
    def notes(self) -> list[str]:
        """What the user should know about the slide, gathered as the work goes."""
        damaged = shapely.union_all(
            [shapely.box(*box.corners) for box in self.slide.damaged.copy()]
        )
        lost = damaged.intersection(self.area.outline_px)
        if not lost.area:
            return list(self._notes)
        damage = (
            f"{_DAMAGED}: {lost.area:,.0f} pixels, the first near x {lost.bounds[0]:.0f}, "
            f"y {lost.bounds[1]:.0f}, could not be decoded and were left out."
        )
        return [*(note for note in self._notes if not note.startswith(_DAMAGED)), damage]

    @notes.setter
    def notes(self, notes: list[str]) -> None:
        self._notes = notes

    @cached_property
    def tiles(self) -> list[Tile]:
        """The tiles of the index that the area touches."""
        return self.index.grid.tiles(self.area)

    @property
    def touches_every_tile(self) -> bool:
        return len(self.tiles) == math.prod(self.index.grid.shape)

    @cached_property
    def stain(self) -> Stain:
        """Judged once for the whole slide, and kept in the index."""
        with suppress(ValueError):
            return Stain(self.index.stain or "")
        stain, of_tissue = sample_stain(self.slide, self.index.grid, self.tiles, self.job)
        if of_tissue or (self.touches_every_tile and not self.slide.damaged):
            self.index.stain = stain.value
        return stain

    def require_he(self) -> None:
        """Raise unless H&E cell types mean something on this slide."""
        size = self.slide.pixel_size
        mpp = max(size.x_um, size.y_um)
        if mpp > COARSEST_MPP:
            raise UnsuitableSlideError(
                f"{self.slide.name} has pixels of {mpp:.3g} µm, too coarse to show nuclei. "
                f"Use a scan of {COARSEST_MPP} µm/px or finer, or correct the figure with --mpp."
            )
        if mpp > _COARSE_MPP:
            self.note(f"At {mpp:.2g} µm/px this scan is coarse, so its nuclei are less reliable.")
        stated = self.slide.stated_pixel_size
        if stated and not math.isclose(stated.x_um, size.x_um, rel_tol=_SAME_SCALE):
            self.note(
                f"Read at {size.x_um:.3g} µm/px as asked, but the file states {stated.x_um:.3g}."
            )
        if warning := self.stain.warning:
            if not self.scope.assume_he:
                cause = warning.replace("This image", self.slide.name)
                raise UnsuitableSlideError(f"{cause} If it is H&E after all, add --assume-he.")
            self.note(f"{warning} It was read as H&E, as asked.")

    def complete(
        self,
        on_new_tile: Callable[[Nuclei], None] | None = None,
        order: Callable[[list[Tile]], list[Tile]] = list,
    ) -> None:
        """Index those of `tiles` that are not yet, in the `order` given."""
        if not self._complete:
            self.require_he()
            self.sizes = self.index.sizes()
            if missing := [tile for tile in self.tiles if tile not in self.sizes]:
                self._build(order(missing), on_new_tile)
                self.sizes = self.index.sizes()
            if len(missing) == len(self.tiles) and not self.new_tiles:
                raise UnreadableSlideError(
                    f"No tile of {self.slide.name} could be decoded here: the file is damaged or "
                    "incomplete. Copy or scan it again."
                )
            self._complete = True
            self._note_what_was_not_seen()

    def nuclei_in(self, tiles: list[Tile]) -> Nuclei:
        """The nuclei of some of `tiles`."""
        self.complete()
        found = self._stored(self.index.nuclei, tiles)
        found |= {tile: self._unstored[tile][1] for tile in self._unstored.keys() & tiles}
        return Nuclei.concatenate([found[tile] for tile in sorted(found)])

    def nuclei_of_tiles(self) -> Nuclei:
        """The nuclei of all `tiles`, some of them outside the area."""
        if self._nuclei is None:
            self._nuclei = self.nuclei_in(self.tiles)
        return self._nuclei

    @cached_property
    def nuclei(self) -> Nuclei:
        """The nuclei whose centres are in the area, in µm from QuPath's origin."""
        nuclei = self.nuclei_of_tiles()
        return nuclei[self.area.holds(self.slide.pixel_size.points_px(nuclei.xy_um))]

    @cached_property
    def ground(self) -> dict[Tile, NDArray[np.uint8]]:
        """The `Ground` map of each of `tiles` that could be decoded."""
        self.complete()
        return self._ground_of(self.tiles)

    @cached_property
    def tissue_mm2(self) -> float:
        """How much of the area is tissue rather than glass or ink."""
        return self._mm2(Ground.TISSUE, self.ground)

    def note(self, text: str) -> None:
        if text not in self._notes:
            self._notes.append(text)

    def close(self) -> None:
        if "index" in vars(self):
            record_use(self.index.folder, grew=self.new_tiles > 0)

    def _mm2(self, kind: Ground, grounds: dict[Tile, NDArray[np.uint8]]) -> float:
        size = self.slide.pixel_size
        return area_px(kind, grounds, self.index.grid, self.area) * size.x_um * size.y_um / 1e6

    def _note_what_was_not_seen(self) -> None:
        """Or "nothing found" could mean that there was nothing to look at."""
        inked = self.index.inked().intersection(self.tiles)
        hidden = self._mm2(Ground.ARTEFACT, self._ground_of(sorted(inked)))
        whole = self.slide.pixel_size.box_um(self.area.box)
        if hidden >= min(_NOTABLE_INK_MM2, whole.width * whole.height / 1e8):
            self.note(f"{hidden:.2g} mm² is under ink or a dark border, and was not searched.")
        fullest = max(self.tiles, key=lambda t: self.sizes.get(t, 0))  # one nearly always tells
        if not self._mm2(Ground.TISSUE, self._ground_of([fullest])) and not self.tissue_mm2:
            self.note("There is no tissue in the searched area.")

    def _ground_of(self, tiles: list[Tile]) -> dict[Tile, NDArray[np.uint8]]:
        found = self._stored(self.index.ground, tiles)
        return found | {tile: self._unstored[tile][0] for tile in self._unstored.keys() & tiles}

    def _stored(
        self, read: Callable[[list[Tile]], dict[Tile, T]], tiles: list[Tile]
    ) -> dict[Tile, T]:
        """Read tiles from the index, computing again any that were damaged or deleted there."""

        def lacking() -> list[Tile]:
            return [
                t for t in tiles if not (t in found or t in self._unstored or t in self._unread)
            ]

        found = read(tiles)
        if broken := lacking():
            self._build(broken, None)
            found |= read(broken)
        if lacking():
            raise StorageError(
                f"Tiles vanish from {self.index.folder} as they are written. "
                "Stop whatever clears that folder, or set another as the cache."
            )
        return found

    def _build(self, tiles: list[Tile], on_tile: Callable[[Nuclei], None] | None) -> None:
        def built(tile: Tile, ground: NDArray[np.uint8], nuclei: Nuclei) -> None:
            """A tile with damage in it is not stored: the fault may be the network's, and pass."""
            if any(map(self.index.grid.core(tile).intersection, self.slide.damaged.copy())):
                self._unstored[tile] = ground, nuclei
            else:
                self.index.store(tile, ground, nuclei)
            self._unread.discard(tile)
            self.new_tiles += 1
            keep_in_use(self.index.folder)
            if on_tile:
                on_tile(nuclei)

        make_room(self.index.folder, self.settings.max_cache_gb)
        self._unread.update(tiles)
        build(self.slide, self.index.grid, tiles, self.pool, self.job, built)
