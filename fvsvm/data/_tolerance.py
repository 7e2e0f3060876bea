"""How many unreadable samples a run puts up with."""

from collections import Counter

from fvsvm._errors import FvsvmError
from fvsvm._progress import log
from fvsvm.data._images import UnreadableImageError
from fvsvm.data._pixels import BLANK

_FEW = 10  # so many never stop a run


class Tolerance:
    """Counts each of a run's ``samples`` once, whichever stages fail to read it."""

    def __init__(self, samples: int = 0, share: float = 1.0) -> None:
        self._samples, self._share = samples, share
        self.reasons: dict[str, str] = {}  # by path
        self._faults: dict[str, str] = {}

    def note(self, path: str, reason: str) -> None:
        """Stop the run as soon as it is certain that they are too many."""
        self.reasons[path] = reason
        if reason != BLANK:  # which is no sign of a damaged set
            self._faults[path] = reason
        count = len(self._faults)
        if self._share < 1 and count > max(_FEW, round(self._share * self._samples, 6)):
            reasons = dict(self._faults)  # other threads go on adding
            ((usual, _),) = Counter(reasons.values()).most_common(1)
            example = min(path for path, why in reasons.items() if why == usual)
            raise FvsvmError(
                f"At least {count:,} of {self._samples:,} files cannot be read, which is over "
                f"{self._share * 100:g}% ({example}: {usual}): mend them, or add max_unreadable=1 "
                "to skip and list them all."
            )


class NoTolerance(Tolerance):
    """For Python, whose caller has no list of skipped files to look at."""

    def note(self, path: str, reason: str) -> None:
        if reason != BLANK:
            raise UnreadableImageError(path, reason)
        if path not in self.reasons:
            log.warning(f"{path} is left out, since {reason}")
        super().note(path, reason)
