"""From the name of an image encoder to one that can be run, for those allowed to run it."""

import hashlib
import os
import re
from dataclasses import dataclass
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
    def patch_um(self) -> float:
        """The side of the square of tissue that it is meant to see at once."""
        return (self.preset.side_px or _USUAL_SIDE_PX) * self.preset.mpp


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


def _configured(settings: EncoderSettings) -> list[EncoderPreset]:
    names = map(str.strip, [*settings.encoders.split(","), settings.text_encoder])
    return [_preset(name) for name in names if name]


def _preset(name: str) -> EncoderPreset:
    for preset in PRESETS:
        if name.lower() in (preset.name, preset.source.lower()):
            return preset
    folder = os.path.expanduser(name)  # noqa: PTH111 (Path's raises on an unknown user)
    if os.path.isdir(folder):  # noqa: PTH112 (Path's raises on long names)
        source = Path(folder).resolve()
        return EncoderPreset(name=source.name, source=str(source))
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        return EncoderPreset(name=name, source=name)
    raise RequestError(
        f'There is no encoder "{name}". Give a preset '
        f"({', '.join(preset.name for preset in PRESETS)}), a Hugging Face id, or a folder."
    )


def _encoder(preset: EncoderPreset) -> Encoder:
    folder = Path(preset.source)
    if not folder.is_absolute():
        return Encoder(preset, preset.source)
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in (".json", ".safetensors", ".bin") and path.is_file():
            size = path.stat().st_size
            with path.open("rb") as file:  # weights take gigabytes, so they are only sampled
                for start in range(0, size, max(size // 32, _SAMPLED_BYTES)):
                    file.seek(start)
                    digest.update(file.read(_SAMPLED_BYTES))
    return Encoder(preset, digest.hexdigest()[:16])
