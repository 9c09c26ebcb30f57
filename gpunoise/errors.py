"""Errors and warnings. Bad input raises the built-in ValueError, TypeError or MemoryError."""


class DeviceError(RuntimeError):
    """The requested device cannot be used."""


class ConvergenceWarning(UserWarning):
    """A fit reached its iteration limit while it was still improving."""
