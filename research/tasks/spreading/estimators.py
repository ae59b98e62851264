"""The graph methods as scikit-learn estimators. In `y`, -1 marks a row without a label."""

import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Float
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from wordlab.research.algorithms.graphs import Kernel, given_graph
from wordlab.research.algorithms.labels import one_hot
from wordlab.research.algorithms.propagation import Method, Propagation
from wordlab.research.errors import InputError
from wordlab.research.train.fit import fit

_FLOATS = [np.float64, np.float32]


class _GraphClassifier(ClassifierMixin, BaseEstimator):
    """
    Parameters
    ----------
    kernel : "knn", "rbf", or a function of two sets of points that gives their weights
    n_neighbors : by default 10, or all the other points if they are fewer
    width : the σ of exp(-d² / σ²); by default each point's own, taken from its neighbours
    search : "exact", "faiss", or "auto" to choose by size; sparse rows are searched exactly
    max_iter, tol : the most steps, and the residual at which to stop

    Attributes
    ----------
    classes_, X_, n_iter_ : as in `sklearn.semi_supervised`
    label_distributions_ : a row of zeros where no path leads to a label
    transduction_ : each training row's class, or -1 where no path leads to a label
    """

    _method: ClassVar[Method]

    def __init__(
        self,
        kernel: str | Callable[..., Any] = "knn",
        *,
        n_neighbors: int | None = None,
        width: float | None = None,
        search: str = "auto",
        max_iter: int = Propagation.max_steps,
        tol: float = Propagation.tolerance,
    ) -> None:
        self.kernel, self.n_neighbors, self.width, self.search = kernel, n_neighbors, width, search
        self.max_iter, self.tol = max_iter, tol

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _propagation(self) -> Propagation:
        alpha = getattr(self, "alpha", Propagation.alpha)
        check_scalar(alpha, "alpha", Real, min_val=0, max_val=1, include_boundaries="neither")
        check_scalar(self.max_iter, "max_iter", Integral, min_val=1)
        check_scalar(self.tol, "tol", Real, min_val=0)
        return Propagation(self._method, alpha, self.tol, int(self.max_iter))

    def _kernel(self, rows: int) -> Kernel:
        if self.kernel not in ("knn", "rbf") or self.search not in ("auto", "exact", "faiss"):
            raise InputError(
                "kernel is 'knn', 'rbf' or a function, and search is 'auto', 'exact' or 'faiss';"
                f" got {self.kernel!r} and {self.search!r}."
            )
        count = min(Kernel.neighbors, rows - 1) if self.n_neighbors is None else self.n_neighbors
        most = rows - 1 if self.kernel == "knn" else None
        check_scalar(count, "n_neighbors", Integral, min_val=1, max_val=most)
        if self.width is not None:
            check_scalar(self.width, "width", Real, min_val=0, include_boundaries="neither")
        kind: Any = self.kernel
        search: Any = self.search
        return Kernel(kind, int(count), self.width, search, near_copies=True)

    def fit(self, X: Any, y: Any) -> Self:
        propagation = self._propagation()
        X, y = validate_data(self, X, y, accept_sparse="csr", dtype=_FLOATS, ensure_min_samples=2)
        known = y.astype(str) != "-1" if y.dtype.kind in "OUS" else y != -1
        if not known.any():
            raise InputError("Every label is -1, which means unknown. Label some rows.")
        check_classification_targets(y[known])
        given = np.full(len(y), -1)
        self.classes_, given[known] = np.unique(y[known], return_inverse=True)
        if callable(self.kernel):
            graph = given_graph(self.kernel(X, X), len(y))
        else:
            graph = self._kernel(len(y)).graph(X)
        solution = propagation.solve(graph, one_hot(given, len(self.classes_)), fit)
        if not solution.converged:
            message = f"max_iter={self.max_iter} was reached without convergence."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.X_, self.n_iter_ = X, solution.fitted.step
        self.label_distributions_ = _normalised(solution.distributions)
        self.transduction_ = self._labels(self.label_distributions_)
        return self

    def predict_proba(self, X: Any) -> Float[np.ndarray, "rows classes"]:
        """The weighted mean of the distributions of each new point's neighbours."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse="csr", dtype=_FLOATS, reset=False)
        if callable(self.kernel):
            weights = sparse.csr_array(self.kernel(self.X_, X))
            return _normalised(weights.T @ self.label_distributions_)
        kernel = self._kernel(self.X_.shape[0])
        return _normalised(kernel.average(self.X_, self.label_distributions_, X))

    def predict(self, X: Any) -> np.ndarray:
        """Each new point's class, or -1 where none of its neighbours has one."""
        return self._labels(self.predict_proba(X))

    def _labels(self, distributions: Float[np.ndarray, "rows classes"]) -> np.ndarray:
        labels = self.classes_[distributions.argmax(axis=1)]
        if (unassigned := ~distributions.any(axis=1)).any():
            labels = labels if labels.dtype.kind in "if" else labels.astype(object)
            labels[unassigned] = -1
        return labels


def _normalised(scores: Float[np.ndarray, "rows classes"]) -> Float[np.ndarray, "rows classes"]:
    total = scores.sum(axis=1, keepdims=True, dtype=float)
    return scores / np.where(total > 0, total, 1)


class LabelSpreading(_GraphClassifier):
    __doc__ = f"""Label spreading (Zhou 2004), which can overrule a wrong label.

    `alpha` is the share of a row's score that comes from its neighbours.
    {_GraphClassifier.__doc__}"""
    _method = "spreading"

    def __init__(
        self,
        kernel: str | Callable[..., Any] = "knn",
        *,
        n_neighbors: int | None = None,
        width: float | None = None,
        search: str = "auto",
        alpha: float = Propagation.alpha,
        max_iter: int = Propagation.max_steps,
        tol: float = Propagation.tolerance,
    ) -> None:
        super().__init__(
            kernel, n_neighbors=n_neighbors, width=width, search=search, max_iter=max_iter, tol=tol
        )
        self.alpha = alpha


class LabelPropagation(_GraphClassifier):
    __doc__ = f"""Label propagation (Zhu and Ghahramani 2002), which keeps every given label.
    {_GraphClassifier.__doc__}"""
    _method = "propagation"


class PoissonLearning(_GraphClassifier):
    __doc__ = f"""Poisson learning (Calder 2020), for very few labels.
    {_GraphClassifier.__doc__}"""
    _method = "poisson"
