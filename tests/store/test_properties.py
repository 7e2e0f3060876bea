"""Seeded property-based tests of the store."""

from unittest.mock import patch

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fvsvm.store import shards
from fvsvm.store.shards import Layout, fill_shards
from tests.strategies import damages, folder, seeded


@seeded
@given(
    gaps=st.lists(st.booleans(), min_size=1, max_size=30),
    layout=st.tuples(st.integers(1, 5), st.sampled_from([np.uint8, np.float32])),
    sizes=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    damage=damages(),
    data=st.data(),
)
def test_the_store_gives_back_its_rows_and_mends_just_a_damaged_shard(
    gaps, layout, sizes, damage, data
):
    matrix = np.random.default_rng(0).integers(256, size=(len(gaps), layout[0])).astype(layout[1])
    root, reasons = folder(), {number: f"é {number}" for number, gap in enumerate(gaps) if gap}

    def fill(rows):
        asked = []

        def make(numbers):
            asked.extend(numbers.tolist())
            return [reasons.get(number, matrix[number]) for number in asked]

        with patch.object(shards, "SHARD_ROWS", rows):
            arrays, skipped = fill_shards(root, Layout(len(gaps), *layout), make)
        np.testing.assert_array_equal(np.vstack([matrix[:0], *arrays]), matrix[~np.array(gaps)])
        assert skipped == reasons
        return asked

    assert (fill(sizes[0]), fill(sizes[1])) == (list(range(len(gaps))), [])
    number, shard = data.draw(st.sampled_from(list(enumerate(sorted(root.iterdir())))))
    shard.write_bytes(damage(shard.read_bytes()))
    assert fill(sizes[1]) == list(range(len(gaps)))[number * sizes[0] :][: sizes[0]]
