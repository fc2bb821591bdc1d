"""Image and question to answer: nuclei, patch retrieval and reasoning."""

from pathrag.answering import Answer, Finding, answer
from pathrag.chat import ChatModel, Prompt, Reply
from pathrag.errors import PathRagError
from pathrag.images import image_scene
from pathrag.method import Method
from pathrag.retrieval import Focus

__all__ = [
    "Answer",
    "ChatModel",
    "Finding",
    "Focus",
    "Method",
    "PathRagError",
    "Prompt",
    "Reply",
    "answer",
    "image_scene",
]
