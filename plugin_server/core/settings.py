"""Settings: flags, then `SLIDEQUERY_*` variables, then a TOML file."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import AfterValidator, BaseModel, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from pknet.config import Config
from plugin_server.core.text import read_text
from plugin_server.core.validation import UserPath, explain_invalid
from plugin_server.errors import RequestError

Precision = Literal["int8", "float32"]
_DEVICE = r"(cpu|mps|cuda(:\d+)?)"


def _devices(text: str) -> str:
    text = "".join(text.lower().split())
    if not re.fullmatch(f"auto|{_DEVICE}(,{_DEVICE})*", text):
        raise ValueError("it must be auto, cpu, mps, cuda, or a list such as cuda:0,cuda:1")
    return text


class ModelSettings(BaseModel):
    """A model is a preset, a Hugging Face id, a folder, an endpoint as URL#MODEL, or "none"."""

    vlm: str = "auto"
    """The model that looks at the views. "auto" is MedGemma where it can run, and else none."""
    reasoner: str = "same"
    """The model that weighs what was seen. "same" is the one that looked."""
    knowledge_llm: str = "none"
    """The model that explains terms to PKNet, and rewords what is not understood."""
    other_models: str = ""
    """Further models that a server's clients may choose, separated by commas."""
    vlm_api_key: SecretStr | None = None
    """Sent only to the endpoint of `vlm`."""
    reasoner_api_key: SecretStr | None = None
    """The same for `reasoner`."""
    knowledge_llm_api_key: SecretStr | None = None
    """The same for `knowledge_llm`."""
    endpoint_timeout_s: float = Field(default=120, gt=0, allow_inf_nan=False)
    """How long an endpoint may stay silent."""
    endpoint_retries: int = Field(default=2, ge=0, le=10)
    """Further tries after an endpoint's time-out or passing fault."""
    endpoint_concurrency: int = Field(default=4, ge=1, le=64)
    """Views that an endpoint is asked about at once."""


class PKNetSettings(BaseModel):
    weights: UserPath | None = None
    """Your own PKNet weights. With these, `pknet` is the default grounder."""
    pknet_mpp: float | None = Field(default=None, ge=0.1, le=4)
    """The µm per pixel of the training images, where the weights' own figure is only a guess."""
    pknet_threshold: float | None = Field(default=None, ge=0, le=1)
    """The least score of a hit, or its `Confidence` if it has one, in place of the weights' own."""

    def tile_mpp(self, config: Config) -> float:
        """The pixel size at which to cut tiles. Compact weights know theirs."""
        return config.mpp if config.small_backbone else self.pknet_mpp or config.mpp


class EncoderSettings(BaseModel):
    """An encoder is a preset, a Hugging Face id or a folder."""

    encoders: str = ""
    """The image encoders that a server's clients may choose, separated by commas."""
    text_encoder: str = ""
    """An image-text encoder, with which `find` takes text that it would otherwise refuse."""


class PublishedSettings(BaseModel):
    """A published model is a short name, a Hugging Face id, a folder or an ONNX file."""

    published_models: str = ""
    """The published tissue models that a server's clients may choose, separated by commas."""
    allow_torchscript: bool = False
    """Run a model that comes only as TorchScript, which is a program."""


class ScanSettings(BaseModel):
    runs: UserPath = platformdirs.user_data_path("slidequery") / "runs"
    """Where a server keeps the run folders of its clients."""
    max_scans: int = Field(default=4, gt=0)
    """Scans that a server's clients may have running at once."""
    ray_wait_s: float = Field(default=600, gt=0, allow_inf_nan=False)
    """How long a scan waits while its Ray cluster has no worker for it."""


class Settings(
    BaseSettings, ModelSettings, PKNetSettings, EncoderSettings, PublishedSettings, ScanSettings
):
    model_config = SettingsConfigDict(env_prefix="SLIDEQUERY_", env_ignore_empty=True, frozen=True)

    format_version: Literal[1] = 1
    """Of the settings file. It may be left out."""
    cache: UserPath = platformdirs.user_cache_path("slidequery")
    """The folder for the indexes."""
    tissue_models: UserPath = platformdirs.user_data_path("slidequery") / "tissue-models"
    """Where taught models are kept under their names."""
    nuclei_models: str = ""
    """The models of InstanSeg that a server's clients may choose, separated by commas."""
    device: Annotated[str, AfterValidator(_devices)] = "auto"
    """"auto" is every CUDA device, else MPS, else the CPU. Or a list such as cuda:0,cuda:2."""
    precision: Literal["auto"] | Precision = "auto"
    """Of the shipped networks: int8 on the CPU, or float32 on `device`, as "auto" is with a GPU."""
    max_cache_gb: float = Field(100, gt=0)
    """The most that the indexes may take."""
    icc: bool = False
    """Convert a slide's colours to sRGB by its profile, which QuPath does not."""
    worker_timeout_s: float = Field(1800, gt=0)
    """How long a worker may stay silent before it is replaced."""

    token: SecretStr | None = None
    """The secret that a server asks for, and that a client sends."""
    tls_cert: UserPath | None = None
    """A server's PEM certificate."""
    tls_key: UserPath | None = None
    """Its unencrypted key."""
    tls_ca: UserPath | None = None
    """For a client, the certificate of your own authority."""
    tls_proxy: bool = False
    """A proxy encrypts all that reaches the server, which then needs no certificate."""
    allowed_hosts: str = ""
    """Other names under which QuPath reaches the server, separated by commas."""
    max_requests: int = Field(32, gt=0)
    """Requests under way on a server. One more is refused at once."""
    max_upload_gb: float = Field(20, gt=0)
    """The most that uploaded pixels may take on a server."""
    stalled_client_s: float = Field(120, gt=0)
    """How long a server waits for a client that reads nothing."""
    log_queries: bool = False
    """Log slide names, queries and error texts."""


def settings_file() -> Path:
    default = platformdirs.user_config_path("slidequery") / "settings.toml"
    return Path(os.environ.get("SLIDEQUERY_CONFIG") or default).expanduser()


def load_settings(**flags: Any) -> Settings:
    """Merge the three sources. A flag that is None was not given."""
    given = {name: value for name, value in flags.items() if value is not None}
    path = settings_file()
    try:
        return Settings(**{**_read(path), **EnvSettingsSource(Settings)(), **given})
    except (ValidationError, SettingsError) as error:
        cause = explain_invalid(error) if isinstance(error, ValidationError) else error
        raise RequestError(
            f"Invalid setting {cause}. Correct its flag, its SLIDEQUERY_ variable or {path}."
        ) from None


def _read(path: Path) -> dict[str, Any]:
    if not path.exists() and not os.environ.get("SLIDEQUERY_CONFIG"):
        return {}
    try:
        values = tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise RequestError(
            f"{path} is not valid TOML: {error}. Put text in quotes, and Windows paths in "
            "single quotes."
        ) from None
    for name in values:
        if name not in Settings.model_fields:
            close = difflib.get_close_matches(name.lower(), Settings.model_fields, 1)
            advice = f"Did you mean {close[0]}?" if close else "Remove it."
            raise RequestError(f"{path} has the unknown setting {name}. {advice}")
    return values
