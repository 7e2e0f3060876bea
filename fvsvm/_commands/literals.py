"""Text that OmegaConf must take as it is, though it holds ``${``."""

import re
from typing import Any


def literal(value: Any, kept: str = "(?!)") -> Any:
    """A copy of some plain values. What the pattern ``kept`` finds after ``${`` is interpolated."""
    if isinstance(value, dict):
        return {key: literal(each) for key, each in value.items()}
    if isinstance(value, list):
        return [literal(each) for each in value]
    if isinstance(value, str):
        return re.sub(rf"(\\*)\$\{{(?!{kept})", r"\1\1\\${", value)
    return value
