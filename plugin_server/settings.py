"""Settings: flags, then `SLIDEQUERY_*` variables, then a TOML file."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import AfterValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from plugin_server.errors import RequestError
from plugin_server.grounding.settings import PKNetSettings
from plugin_server.models.settings import ModelSettings
from plugin_server.requests import UserPath, explain_invalid
from plugin_server.scans.settings import ScanSettings
from plugin_server.text_files import read_text

_DEVICE = r"(cpu|mps|cuda(:\d+)?)"


def _devices(text: str) -> str:
    text = "".join(text.lower().split())
    if not re.fullmatch(f"auto|{_DEVICE}(,{_DEVICE})*", text):
        raise ValueError("it must be auto, cpu, mps, cuda, or a list such as cuda:0,cuda:1")
    return text


class Settings(BaseSettings, ModelSettings, PKNetSettings, ScanSettings):
    model_config = SettingsConfigDict(env_prefix="SLIDEQUERY_", env_ignore_empty=True, frozen=True)

    format_version: Literal[1] = 1
    cache: UserPath = platformdirs.user_cache_path("slidequery")
    device: Annotated[str, AfterValidator(_devices)] = "auto"
    max_cache_gb: float = Field(100, gt=0)
    icc: bool = False
    worker_timeout_s: float = Field(1800, gt=0)

    token: SecretStr | None = None
    tls_cert: UserPath | None = None
    tls_key: UserPath | None = None
    tls_ca: UserPath | None = None
    allowed_hosts: str = ""
    max_requests: int = Field(32, gt=0)
    max_upload_gb: float = Field(20, gt=0)
    stalled_client_s: float = Field(120, gt=0)
    log_queries: bool = False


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
