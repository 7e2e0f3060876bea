"""MERGED: describe this package."""
