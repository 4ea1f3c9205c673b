"""A model over a Ray Data set. It needs the `ray` extra, and never starts Ray."""

import pickle
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from hybrid.runtime.model import Model
from tvm_ext.errors import Error

if TYPE_CHECKING:
    from ray.data import Dataset


def map_dataset(
    model: Model,
    dataset: "Dataset",
    *,
    columns: Mapping[str, str] | None = None,
    workers: int | None = None,
    threads: int = 1,
    batch_size: int = 256,
) -> "Dataset":
    """A lazy data set in which the model's outputs take the place of its input columns. Other columns stay.

    `columns` names the column of each input that is not in the column of its own name. Each of the `workers` loads
    the model once, and takes `threads` cores.
    """
    from ray import cloudpickle
    from ray.data import ActorPoolStrategy

    own_names = {tensor.name: tensor.name for tensor in model.inputs}
    if unknown := [name for name in columns or {} if name not in own_names]:
        raise Error(f"columns names {unknown[0]!r}, but the model's inputs are {list(own_names)}.")
    pickled = cloudpickle.dumps(model.reopened(model.contents, threads=threads))
    return dataset.map_batches(
        _Worker,
        fn_constructor_args=(pickled, {**own_names, **(columns or {})}),
        compute=ActorPoolStrategy(size=workers),
        batch_format="numpy",
        batch_size=batch_size,
        num_cpus=threads,
    )


class _Worker:
    def __init__(self, pickled: bytes, columns: Mapping[str, str]) -> None:
        self._model: Model = pickle.loads(pickled)
        self._columns = columns

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        for name, column in self._columns.items():
            if column not in batch:
                raise Error(f"Input {name!r} needs the column {column!r}, but the data set has {list(batch)}.")
        kept = {column: values for column, values in batch.items() if column not in self._columns.values()}
        names = [tensor.name for tensor in self._model.outputs]
        if taken := [name for name in names if name in kept]:
            raise Error(f"The output {taken[0]!r} would replace a column of the data set: rename that column.")
        results = self._model.map({name: batch[column] for name, column in self._columns.items()})
        return kept | dict(zip(names, results if isinstance(results, tuple) else [results], strict=True))
