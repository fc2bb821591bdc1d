"""The geometry of the tissue features, and the labels that every tissue model shares."""

from pathlib import Path

TISSUE_MPP = 1.0
"""The size of the network's input pixels, in µm."""

CELL_UM = 8.0
"""The side of a cell of the map. Each cell has one row of features and one label."""

CELL_PX = round(CELL_UM / TISSUE_MPP)

STRIDE_PX = 16
"""Features repeat exactly when an image is moved by a multiple of this."""

HALO_UM = 48.0
"""The surroundings that a tile needs for its features to be nearly those of the whole slide."""

CONTEXT_CELLS = 8
"""A taught model's description of a cell comes from the features no further away than this."""

REACH_CELLS = 18
"""A cell's label rests on the features no further away than this."""

UNKNOWN = "Unknown"

GLASS_LABEL, UNKNOWN_LABEL, FIRST_CLASS_LABEL = 0, 1, 2

WEIGHTS = Path(__file__).parent / "weights"

SHIPPED_MODELS = {name: WEIGHTS / f"{name}.safetensors" for name in ("default", "colon")}

ONNX_FILE, GLASS_FILE = "network.onnx", "glass.json"
"""In a folder of weights: the quantised network, and the features of glass."""
