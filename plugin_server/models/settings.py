"""The settings that choose language models and say how to reach them."""

from pydantic import BaseModel, Field, SecretStr


class ModelSettings(BaseModel):
    """A model is a preset, a Hugging Face id, a folder, an endpoint as URL#MODEL, or "none"."""

    vlm: str = "auto"
    """Looks at the views. "auto" is MedGemma where it can run, and SmolVLM elsewhere."""
    reasoner: str = "same"
    """Weighs what was seen. "same" is the vision-language model."""
    knowledge_llm: str = "none"
    """Explains terms that the glossary lacks."""
    other_models: str = ""
    """Further models that a server's clients may choose, separated by commas."""
    vlm_api_key: SecretStr | None = None
    reasoner_api_key: SecretStr | None = None
    knowledge_llm_api_key: SecretStr | None = None
    endpoint_timeout_s: float = Field(default=120, gt=0, allow_inf_nan=False)
    """How long an endpoint may stay silent."""
    endpoint_retries: int = Field(default=2, ge=0, le=10)
    endpoint_concurrency: int = Field(default=4, ge=1, le=64)
