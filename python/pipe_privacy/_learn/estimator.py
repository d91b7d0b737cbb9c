"""Serves `learn.python`."""

import gzip
import inspect
import io
import itertools
import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._stage import seeding
from .._stage.channel import Channel, Message
from .._stage.failure import UsageError


@dataclass
class Model:
    """A fitted estimator. It knows its classes as 0, 1, 2 and so on, as XGBoost requires."""

    estimator: Any
    # The split's number for each of the estimator's classes.
    classes: NDArray[np.uint32]
    # The number of classes in the split, of which some may have no training rows.
    class_count: int

    def decide(self, rows: Any) -> NDArray[np.uint32]:
        predicted = np.asarray(self.estimator.predict(rows)).ravel()
        known = np.arange(len(self.classes))
        if len(predicted) != rows.shape[0] or not np.isin(predicted, known).all():
            raise UsageError("`predict` must return one of the classes of `fit` for each row")
        return self.classes[predicted.astype(np.intp)]

    def probabilities(self, rows: Any) -> NDArray[np.float32]:
        probabilities = self._matrix("predict_proba", self.estimator.predict_proba(rows), rows)
        if (probabilities < 0).any() or not np.allclose(probabilities.sum(axis=1), 1, atol=0.01):
            raise UsageError("`predict_proba` must return numbers of at least 0, that sum to 1")
        return self._for_all_classes(probabilities, 0)

    def scores(self, rows: Any) -> NDArray[np.float32]:
        scores = np.asarray(self.estimator.decision_function(rows))
        if scores.ndim == 1:
            # With two classes, scikit-learn gives only the score of the second.
            scores = np.column_stack([-scores, scores])
        scores = self._matrix("decision_function", scores, rows)
        return self._for_all_classes(scores, scores.min() - 1)

    def _matrix(self, method: str, returned: Any, rows: Any) -> NDArray[np.float32]:
        matrix = np.asarray(returned, np.float32)
        expected = (rows.shape[0], len(self.classes))
        if matrix.shape != expected:
            raise UsageError(f"`{method}` returned the shape {matrix.shape}, and not {expected}")
        return matrix

    def _for_all_classes(self, values: NDArray[np.float32], fill: Any) -> NDArray[np.float32]:
        """Adds a column of `fill` for each class that had no training rows."""
        wide = np.full((len(values), self.class_count), fill, np.float32)
        wide[:, self.classes[getattr(self.estimator, "classes_", slice(None))]] = values
        return wide


def check(estimator_class: Any) -> None:
    if inspect.isclass(estimator_class):
        for method in ("fit", "predict"):
            if not hasattr(estimator_class, method):
                raise UsageError(f"`{estimator_class.__name__}` has no method `{method}`")


def build(estimator_class: Any, params: dict[str, Any], seed: int) -> Any:
    seeding.seed_global_generators(seed)
    if "random_state" in inspect.signature(estimator_class).parameters:
        params = {"random_state": seed} | params
    return estimator_class(**params)


def output_of(estimator: Any) -> str:
    if hasattr(estimator, "predict_proba"):
        return "probabilities"
    return "scores" if hasattr(estimator, "decision_function") else "classes"


def rows_in(request: Message) -> Any:
    values, shape = request.array(0, np.float32), request.header["shape"]
    if not request.header["is_sparse"]:
        return values.reshape(shape)
    from scipy.sparse import csr_matrix

    return csr_matrix((values, request.array(1, np.int32), request.array(2, np.int32)), shape)


def fit(estimator: Any, request: Message) -> Model:
    classes, labels = np.unique(request.array(3, np.uint32), return_inverse=True)
    estimator.fit(rows_in(request), labels)
    return Model(estimator, classes, request.header["classes"])


def predict(model: Model, rows: Any, output: str) -> list[NDArray[Any]]:
    # Other problems may have been fitted meanwhile, so the generators' state is not repeatable.
    seeding.seed_global_generators(0)
    if output == "classes":
        return [model.decide(rows)]
    values = model.probabilities(rows) if output == "probabilities" else model.scores(rows)
    return [model.decide(rows), values]


def pickled(model: Model) -> NDArray[np.uint8]:
    """Pickles plain types around the estimator, so that the bytes open without this package."""
    buffer = io.BytesIO()
    with gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=1, mtime=0) as file:
        pickle.dump(vars(model), file, protocol=5)
    return np.frombuffer(buffer.getbuffer(), np.uint8)


def serve(estimator_class: Any, params: dict[str, Any], channel: Channel) -> None:
    models: dict[int, Model] = {}
    handles = itertools.count()
    output = "classes"

    def keep(model: Model) -> None:
        handle = next(handles)
        models[handle] = model
        channel.send({"model": handle})

    for request in channel:
        header = request.header
        with channel.reporting():
            match header["do"]:
                case "describe":
                    output = output_of(build(estimator_class, params, 0))
                    channel.send({"output": output})
                case "fit":
                    keep(fit(build(estimator_class, params, header["seed"]), request))
                case "predict":
                    channel.send({}, *predict(models[header["model"]], rows_in(request), output))
                case "pickle":
                    channel.send({}, pickled(models[header["model"]]))
                case "unpickle":
                    keep(Model(**pickle.loads(gzip.decompress(request.arrays[0]))))
                case "forget":
                    del models[header["model"]]
                    channel.send({})
