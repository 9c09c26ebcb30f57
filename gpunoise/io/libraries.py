"""The optional libraries that formats need."""

import importlib
from typing import Any


def require(name: str, purpose: str) -> Any:
    """The module `name`, or an error that says what to install."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(
            f"{name} is needed for {purpose}, and cannot be imported ({error}). Run "
            f'`pip install {name}`, or `pip install ".[io]"` in gpunoise\'s folder for all formats.'
        ) from None
