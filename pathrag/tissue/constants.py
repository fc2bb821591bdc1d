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
"""The surroundings that a tile needs for its features to be those of the whole slide."""

FEATURE_WIDTH = 32

CONTEXT_CELLS = 8
"""A cell's chance of each class comes from the features no further away than this."""

REACH_CELLS = CONTEXT_CELLS + 13
"""Its label may also rest on the chances around it, and so on the features within this."""

UNKNOWN = "Unknown"

GLASS_LABEL, UNKNOWN_LABEL, FIRST_CLASS_LABEL = 0, 1, 2

WEIGHTS = Path(__file__).parent / "weights"

SHIPPED_MODELS = {name: WEIGHTS / f"{name}.safetensors" for name in ("default", "colon")}

EIGHT_BIT_FILE, FLOAT_FILE = "network.onnx", "network.safetensors"
"""The network in a folder of weights: in 8-bit integers for a CPU, and in floats for a GPU."""
