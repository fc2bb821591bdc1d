"""The base of this package's errors. Each message names the cause and what to do about it."""


class PKNetError(Exception):
    """Base of every error that `pknet` raises on purpose."""


class ExpressionError(PKNetError):
    """An expression is empty, or asks for something that cannot be found."""
