"""What a few of a set's images tell of it."""

from unittest.mock import patch

import numpy as np

from fvsvm.data.images import loading, statistics
from fvsvm.data.images.normalization import PLAIN
from fvsvm.data.manifest import Sample
from tests.conftest import stripes


def test_one_reading_of_each_image_tells_its_size_its_colour_and_whether_it_is_blank():
    samples = [Sample(str(n), np.asarray(stripes(0, n, (10, 12)))) for n in range(3)]
    with patch.object(loading, "from_array", wraps=loading.from_array) as read:
        assert statistics.has_color(samples, PLAIN)
        assert statistics.image_areas(samples, PLAIN) == [120] * 3
        assert statistics.image_statistics(samples, PLAIN) == (120, False, False)
    assert read.call_count == 3
