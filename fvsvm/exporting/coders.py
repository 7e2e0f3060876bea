"""The coders in ONNX: what each sums over a zone's descriptors, and makes of the sums."""

import math

from fvsvm.exporting.graph import FLOAT, Graph, Value
from fvsvm.nn.coder import POSTERIOR_THRESHOLD, TINY, Coder
from fvsvm.nn.gaussians import Gaussians
from fvsvm.nn.gmm import GaussianMixture, mixture_tensors
from fvsvm.nn.pooling import VLAD, BovCoder, FisherVector, MeanCoder


class Coding:
    """The ONNX form of a coder. This base class is that of ``MeanCoder``."""

    def __init__(self, g: Graph, coder: Coder) -> None:
        self.g, self.coder = g, coder

    def sums(self, x: Value) -> Value:
        """Return the flat sums of one zone's descriptors (T, D)."""
        return x.sum(0)

    def vector(self, sums: Value, totals: Value) -> Value:
        """Return the normalised vector, from each region's sums (R, ...) and count (R, 1)."""
        g, values = self.g, self._before_l2(sums, totals)
        if self.coder.l2:
            lengths = g.ReduceL2(values, [1])
            filled = (lengths > 0).to(FLOAT).sum(0)
            values = values / (lengths * g.Sqrt(filled)).at_least(TINY)
        return values.reshape(-1)

    def _before_l2(self, sums: Value, totals: Value) -> Value:
        """Return the regions (R, width) before the L2 normalisation."""
        return self._power_normalise(sums / totals.at_least(1))

    def _power_normalise(self, values: Value) -> Value:
        g, power = self.g, self.coder.power
        if power == 1:
            return values
        sizes = g.Abs(values)
        return g.Sign(values) * (
            g.Sqrt(sizes) if power == 0.5 else g.Pow(sizes, sizes.alike(power))
        )


class BovCoding(Coding):
    coder: BovCoder

    def sums(self, x: Value) -> Value:
        return _assignments(self.g, self.coder, x).sum(0)


class VladCoding(Coding):
    coder: VLAD

    def sums(self, x: Value) -> Value:
        """Return the sum of each Gaussian's residuals."""
        g, shares = self.g, _assignments(self.g, self.coder, x)
        counts = shares.sum(0).reshape(-1, 1)
        return (g.Gemm(shares, x, transA=1) - counts * self.coder.gmm.means).reshape(-1)

    def _before_l2(self, sums: Value, totals: Value) -> Value:
        values = super()._before_l2(sums, totals)
        if not self.coder.intra:
            return values
        blocks = values.reshape(0, *self.coder.gmm.means.shape)
        return (blocks / self.g.ReduceL2(blocks, [2]).at_least(TINY)).reshape(0, -1)


class FisherCoding(Coding):
    coder: FisherVector

    def sums(self, x: Value) -> Value:
        """Return S0, S1 and S2 for each Gaussian."""
        g = self.g
        powers = g.Concat(x, x * x, axis=1)
        posteriors = _posteriors(g, _log_joint(g, self.coder.gmm, powers))
        counts, moments = posteriors.sum(0).reshape(-1, 1), g.Gemm(posteriors, powers, transA=1)
        return g.Concat(counts, moments, axis=1).reshape(-1)

    def _before_l2(self, sums: Value, totals: Value) -> Value:
        g, found = self.g, self._gradients(sums, totals.reshape(-1, 1, 1))
        parts = [self._power_normalise(found[name]) for name in self.coder.gradients]
        if self.coder.intra:
            lengths = g.Sqrt(g.Sum(*(g.ReduceSumSquare(part, [2]) for part in parts)))
            parts = [part / lengths.at_least(TINY) for part in parts]
        return g.Concat(*(part.reshape(0, -1) for part in parts), axis=1)

    def _gradients(self, sums: Value, totals: Value) -> dict[str, Value]:
        """Return G_w, G_μ and G_σ, as ``fisher_gradients`` does."""
        g, gmm = self.g, self.coder.gmm
        count, local = gmm.means.shape
        sums = sums.reshape(0, count, -1)
        s0 = g.Slice(sums, [0], [1], [2])
        s1, s2 = (g.Slice(sums, [start], [start + local], [2]) for start in (1, 1 + local))
        weights, means, variances = map(
            g.constant, (gmm.weights[:, None], gmm.means, gmm.variances)
        )
        scale = g.Reciprocal(totals.at_least(1) * g.Sqrt(weights))
        centred = s1 - s0 * means
        spread = (s2 - means * (s1 + centred)) / variances - s0
        return {
            "weight": (s0 - totals * weights) * scale,
            "mean": centred / g.Sqrt(variances) * scale,
            "variance": spread * (scale / math.sqrt(2)),
        }


CODINGS: dict[type[Coder], type[Coding]] = {
    FisherVector: FisherCoding,
    VLAD: VladCoding,
    BovCoder: BovCoding,
    MeanCoder: Coding,
}


def _assignments(g: Graph, coder: BovCoder | VLAD, x: Value) -> Value:
    """Return each Gaussian's share (T, K) of each descriptor."""
    log_joint = _log_joint(g, coder.gmm, g.Concat(x, x * x, axis=1))
    return _posteriors(g, log_joint) if coder.assignment == "soft" else g.Hardmax(log_joint)


def _log_joint(g: Graph, gmm: GaussianMixture, powers: Value) -> Value:
    """Return log(w N(x)), of shape (T, K), from the ``powers`` (x, x²) of shape (T, 2D)."""
    gaussians = Gaussians(**mixture_tensors(gmm))
    return g.Gemm(powers, gaussians.slopes, gaussians.offsets, transB=1)


def _posteriors(g: Graph, log_joint: Value) -> Value:
    return g.ThresholdedRelu(g.Softmax(log_joint), alpha=POSTERIOR_THRESHOLD)
