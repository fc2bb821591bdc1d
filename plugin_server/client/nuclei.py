"""The client's tables of nuclei."""

import os
from pathlib import Path
from typing import Unpack

from plugin_server.api import operations
from plugin_server.api.requests import PlainRequest
from plugin_server.api.results import NucleiSummary, Result
from plugin_server.client.base import Options, PathLike, target_of
from plugin_server.client.tissue import TissueCalls


class NucleiCalls(TissueCalls):
    def export_nuclei(
        self, slide: PathLike, output: PathLike, **options: Unpack[Options]
    ) -> Result[NucleiSummary]:
        """Write every nucleus with its class and its compartment, and return the nuclei.

        An `output` that ends in .parquet is GeoParquet, in QuPath's full-resolution pixels. One
        that ends in .h5ad is AnnData, with coordinates in µm and the neighbour graph.
        """
        from plugin_server.runs.export.nuclei import check_name, write_nuclei

        check_name(path := Path(output).expanduser())
        request = PlainRequest(**target_of(slide, options), columns=True)
        found = self._run(operations.NUCLEI, request, options)
        tissue = self.tissue(slide, **options)
        about = {
            "slide": Path(os.fspath(slide)).name,
            "nuclei_model": found.summary.model,
            "tissue_model": tissue.summary.model,
            "notes": " ".join(dict.fromkeys([*found.summary.notes, *tissue.summary.notes])),
        }
        write_nuclei(path, found.features, tissue.features, about)
        return found
