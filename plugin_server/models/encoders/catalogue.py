"""From the name of an image encoder to one that can be run, for those allowed to run it."""

import hashlib
import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from plugin_server.core.settings import EncoderSettings
from plugin_server.errors import AccessError, RequestError
from plugin_server.models.encoders.presets import PRESETS, EncoderPreset

BUILT_IN = "built-in"
_USUAL_SIDE_PX = 224
_SAMPLED_BYTES = 1 << 16


@dataclass(frozen=True)
class Encoder:
    """An encoder that a request may use. Nothing is loaded or downloaded until it is run."""

    preset: EncoderPreset
    identity: str
    """Names its weights: the Hugging Face id, or a digest of the folder's files."""

    @property
    def name(self) -> str:
        """As results name it. It gives away no path."""
        return self.preset.name

    @property
    def address(self) -> str:
        """What chooses it again, from any working folder. It may hold a path."""
        return f"{self.name}={self.preset.source}" if self.preset.is_copy else self.preset.source

    @property
    def patch_um(self) -> float:
        """The side of the square of tissue that it is meant to see at once."""
        preset = self.preset
        return (preset.cropped_from_px or preset.side_px or _USUAL_SIDE_PX) * preset.mpp


def offered_encoders(settings: EncoderSettings) -> list[str]:
    """The names that any client may give as `encoder`."""
    return [BUILT_IN, *dict.fromkeys(preset.name for preset in _configured(settings))]


def choose_encoder(name: str, settings: EncoderSettings, trusted: bool) -> Encoder | None:
    """The encoder of that name, or None for the built-in features, which "" also means.

    A caller that is not `trusted` may choose only among those in the settings.
    """
    name = name.strip()
    if name.lower() in ("", BUILT_IN):
        return None
    for preset in _configured(settings):
        is_folder = Path(preset.source).is_absolute()
        if name.lower() in (preset.name.lower(), not is_folder and preset.source.lower()):
            return _encoder(preset)
    if not trusted:
        raise AccessError(
            "This server does not offer that encoder. Choose one of: "
            f"{', '.join(offered_encoders(settings))}. Whoever runs it can add more with the "
            "setting encoders."
        )
    return _encoder(_preset(name))


def with_absolute_folder(name: str) -> str:
    """An encoder's name as a process with another working folder must give it."""
    if name.strip().lower() in ("", BUILT_IN):
        return name
    with suppress(RequestError):  # a name in the settings, or one that is refused later
        if Path((preset := _preset(name.strip())).source).is_absolute():
            return Encoder(preset, "").address
    return name


def _configured(settings: EncoderSettings) -> list[EncoderPreset]:
    names = map(str.strip, [*settings.encoders.split(","), settings.text_encoder])
    return [_preset(name) for name in names if name]


def _preset(name: str) -> EncoderPreset:
    known, has_folder, folder = name.partition("=")
    for preset in PRESETS:
        if known.lower() in (preset.name, preset.source.lower()):
            if not has_folder:
                return preset
            if not (copy := _folder(folder)):
                raise RequestError(
                    f'There is no folder "{folder}". After "{known}=", give the one into which '
                    f"{preset.source} was downloaded."
                )
            return replace(preset, source=str(copy), is_copy=True)
    if source := _folder(name):
        for preset in PRESETS:  # by its own config.json, it would give other vectors by this name
            if preset.timm and source.name.lower() in (
                preset.name,
                Path(preset.source).name.lower(),
            ):
                return replace(preset, source=str(source), is_copy=True)
        return EncoderPreset(name=source.name, source=str(source))
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        return EncoderPreset(name=name, source=name)
    raise RequestError(
        f'There is no encoder "{name}". Give a preset '
        f"({', '.join(preset.name for preset in PRESETS)}), a Hugging Face id, or a folder."
    )


def _folder(name: str) -> Path | None:
    path = os.path.expanduser(name)  # noqa: PTH111 (Path's raises on an unknown user)
    return Path(path).resolve() if os.path.isdir(path) else None  # noqa: PTH112 (and on long names)


def _encoder(preset: EncoderPreset) -> Encoder:
    folder = Path(preset.source)
    if not folder.is_absolute():
        return Encoder(preset, preset.source)
    digest = hashlib.sha256(preset.name.encode() * preset.is_copy)
    for path in sorted(folder.iterdir()):
        if path.suffix in (".json", ".safetensors", ".bin") and path.is_file():
            size = path.stat().st_size
            with path.open("rb") as file:  # weights take gigabytes, so they are only sampled
                for start in range(0, size, max(size // 32, _SAMPLED_BYTES)):
                    file.seek(start)
                    digest.update(file.read(_SAMPLED_BYTES))
    return Encoder(preset, digest.hexdigest()[:16])
