"""``cross_validate``: the command's ``data.folds``, for an estimator."""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from fvsvm.data.splits import draw_folds
from fvsvm.estimators.arguments import estimator_call
from fvsvm.estimators.evaluation import report_file
from fvsvm.estimators.image_classifier import ImageClassifier
from fvsvm.estimators.svm_classifier import SVMClassifier
from fvsvm.model.model import Model, with_parts
from fvsvm.pipeline.duplicates import with_copies
from fvsvm.pipeline.reporting import prediction_table, report_page, suspect_table, write_page
from fvsvm.pipeline.select_features import check_settings, train_with
from fvsvm.runtime.errors import require, require_between
from fvsvm.runtime.files import replacing
from fvsvm.runtime.logging import log

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclasses.dataclass(frozen=True, eq=False)
class CrossValidation:
    """What ``cross_validate`` found.

    The index of both tables is a sample's place in the input.

    Attributes
    ----------
    metrics : dict
        As a run's ``metrics.json``. The figures are under ``"cv"``.
    predictions : DataFrame
        Each sample's ``path``, ``label``, ``predicted`` class, ``score``, ``error`` and ``fold``.
    suspects : DataFrame
        The samples whose ``label`` looks wrong, the least probable label first. Each has its
        ``path``, the ``predicted`` class and that class's ``probability``.
    model : Model
        The model that was trained on all the samples.
    """

    __module__ = "fvsvm"  # the name that a pickle stores

    metrics: dict[str, Any]
    predictions: "DataFrame"
    suspects: "DataFrame"
    model: Model
    _page: str

    def __repr__(self) -> str:
        name = "map" if self.metrics["several_labels"] else "top1"
        figure = f"{name} {self.metrics['cv'][name]:.1%}"
        return f"<fvsvm.CrossValidation: {figure}, {len(self.suspects):,} suspects>"

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the HTML report of the samples, each as its fold's model saw it.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write.
        """
        with replacing(report_file(path)) as temporary:
            write_page(temporary, self._page)


def cross_validate(
    estimator: ImageClassifier | SVMClassifier, X: Any, y: Any, groups: Any = None, folds: int = 5
) -> CrossValidation:
    """Score each sample with a model that has not seen it, and find the labels that look wrong.

    Each image is encoded once. Each fold's model chooses its own settings.

    Parameters
    ----------
    estimator : ImageClassifier or SVMClassifier
        An ``ImageClassifier`` or ``SVMClassifier``, whose arguments say how to train.

        It stays as it is, and need not be fitted.
    X : images or vectors
        The samples, as in its ``fit``.
    y : array-like of shape (N,) or (N, C)
        Their labels.
    groups : array-like of shape (N,), optional
        Samples with the same value stay in one fold, as near-copies do.
    folds : int
        The number of folds, from 2 to 100.

    Returns
    -------
    result : CrossValidation
        With ``metrics``, ``predictions``, ``suspects``, ``model`` and ``report(path)``.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> import fvsvm
    >>> X, y = load_iris(return_X_y=True)
    >>> y[7] = 2  # a wrong label
    >>> result = fvsvm.cross_validate(fvsvm.SVMClassifier(random_state=0), X, y, folds=3)
    >>> result.metrics["cv"]["top1"] > 0.9
    True
    >>> result.suspects.index[:1].tolist()
    [7]
    """
    from pandas import DataFrame

    valid = isinstance(estimator, ImageClassifier | SVMClassifier)
    require(valid, "estimator", type(estimator).__name__, "an ImageClassifier or an SVMClassifier")
    require_between(
        "folds", folds := folds.item() if isinstance(folds, np.generic) else folds, 2, 100
    )
    with (
        estimator_call(estimator, verbose=estimator.verbose, prefixes="sgd|loss|data"),
        estimator._workspace() as workspace,
    ):
        classes, listed, features, settings, form = estimator._problem(X, y, groups)
        check_settings(features, draw_folds(listed, folds, settings.seed), settings, workspace)
        manifest = draw_folds(with_copies(listed, workspace), folds, settings.seed)
        result = train_with(features, manifest, settings, workspace, detailed=True)
        metrics = result.metrics(manifest, workspace.stopwatch.seconds())
        for warning in metrics["warnings"]:
            log.warning(warning["message"])
        curves = [fitted.curves for fitted in result.fits]
        page = report_page(result, manifest, metrics, curves, title="Cross-validation")

    def frame(columns: tuple[str, ...], rows: Any) -> "DataFrame":
        table = DataFrame(rows, columns=["sample", *columns], dtype=object)
        if not manifest.multilabel:  # a model's file has the names of some types as text
            given = dict(zip(manifest.classes, classes, strict=True))
            for key in ("label", "predicted"):
                table[key] = np.fromiter(map(given.get, table[key]), object)
        for key, column in table.items():  # beside a gap, pandas would make floats of labels
            if key in ("score", "probability"):
                table[key] = column.astype(float)
            elif column.notna().all():
                table[key] = column.infer_objects()
        return table.astype({"sample": int}).set_index("sample")

    predictions = frame(*prediction_table(result, manifest)).drop(columns="split")
    model = with_parts(result.model, origin=result.model.origin | form)
    return CrossValidation(
        metrics, predictions, frame(*suspect_table(result, manifest)), model, page
    )
