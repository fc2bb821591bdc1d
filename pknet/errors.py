"""The base of this package's errors. Each message names the cause and what to do about it."""


class PKNetError(Exception):
    """Base of every error that `pknet` raises on purpose."""


class ExpressionError(PKNetError):
    """An expression is empty, or asks for something that cannot be found."""


class UnmeasurableError(ExpressionError):
    """What an expression asks for cannot be measured on nuclei. `terms` are its words for it."""

    def __init__(self, message: str, terms: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.terms = terms
