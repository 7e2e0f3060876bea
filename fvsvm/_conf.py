"""Where the YAML files are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent  # a wheel has conf/ inside it, and a checkout beside it
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
