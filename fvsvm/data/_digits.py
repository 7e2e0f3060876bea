"""The handwritten digits that ship in scikit-learn (E. Alpaydin and C. Kaynak, UCI)."""

from dataclasses import dataclass

import numpy as np

from fvsvm.data._manifest import Manifest, Sample
from fvsvm.data._settings import UNASSIGNED
from fvsvm.data._source import Source


@dataclass
class Digits(Source):
    """1,797 images of 8×8 pixels, which the encoder enlarges as it does any small image."""

    def read(self) -> Manifest:
        from sklearn.datasets import load_digits

        digits = load_digits()
        images = (digits.images / 16).astype(np.float32)
        samples = [Sample(f"digits/{row}", image) for row, image in enumerate(images)]
        labels = [str(target) for target in digits.target]
        return Manifest.of_single_labels(samples, labels, [UNASSIGNED] * len(samples))
