"""The knowledge step: from the terms of an expression to sentences on how they look."""

from pknet.knowledge.glossary import Knowledge, look_up
from pknet.knowledge.language_model import LanguageModel, explain

__all__ = ["Knowledge", "LanguageModel", "explain", "look_up"]
