"""What the property-based tests share."""

import tempfile
from pathlib import Path

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

seeded = settings(
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def folder():
    return Path(tempfile.mkdtemp(dir="."))


@st.composite
def damages(draw):
    """A function that changes some bytes."""
    place, kind = draw(st.floats(0, 0.9999)), draw(st.sampled_from(["flip", "cut", "add", "drop"]))
    bit, extra = draw(st.integers(0, 7)), draw(st.binary(min_size=1, max_size=9))

    def damage(data):
        at = int(place * len(data))
        middle = {"flip": bytes([data[at] ^ 1 << bit]), "add": extra + data[at : at + 1]}
        return data[:at] if kind == "cut" else data[:at] + middle.get(kind, b"") + data[at + 1 :]

    return damage
