"""All that this package asks of a language model."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

OnText = Callable[[str], None]


@dataclass(frozen=True)
class Prompt:
    """One message from the user, with an (H, W, 3) RGB image or without."""

    text: str
    image: NDArray[np.uint8] | None = None
    max_tokens: int = 256


@dataclass(frozen=True)
class Reply:
    """What a model wrote. With a `failure`, `text` is whatever arrived before it."""

    text: str = ""
    failure: str | None = None
    truncated: bool = False
    """The model was stopped at the limit of tokens."""


class ChatModel(Protocol):
    @property
    def name(self) -> str:
        """Read only once the model has been asked, so it may be found out late."""

    @property
    def medical(self) -> bool:
        """Whether the model is known to have been trained on medical images or text."""

    def replies(self, prompts: Sequence[Prompt], on_text: OnText) -> Iterator[Reply]:
        """Yield a reply to each prompt, in order, however many are worked on at once.

        `on_text` may be given the start of the next reply to be yielded, piece by piece. A model
        that fails says so in its reply. It raises only to stop everything, as on cancellation.
        """
