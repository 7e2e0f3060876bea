"""The old place of ``table``. Delete this once ``tests/test_formats.py`` names the new one."""

from tests.cli.test_trust import table

__all__ = ["table"]
