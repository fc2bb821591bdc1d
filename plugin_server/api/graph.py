"""The cell graph. Field names are those of `protos/slidequery/v1/graph.proto`."""

from pydantic import Field

from plugin_server.api.ask import OwnNuclei
from plugin_server.api.requests import SlideRequest
from plugin_server.api.results import NotedSummary


class GraphRequest(SlideRequest):
    """The .npz file comes as `FilePiece` events, with centroids in QuPath's pixels."""

    features: str = Field(default="detector", min_length=1, max_length=4096)
    """Or "resnet34", "none", or the Hugging Face id or folder of another ResNet."""
    neighbours: int = Field(default=5, ge=1, le=100)
    reach_um: float = Field(default=25, gt=0)
    """The paper's 50 px, at the detector's 0.5 µm/px."""
    normalisation: str = Field(default="", max_length=64)
    nuclei: OwnNuclei | None = None


class GraphSummary(NotedSummary):
    """The size of the graph that was sent."""

    nuclei: int = 0
    features: int = 0
    """For each nucleus, its position included."""
    edges: int = 0
