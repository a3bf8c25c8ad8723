"""Which adapter serves which container. An adapter's module, and its library, load only when one is met."""

import dataclasses
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from croupier.runtime.optional import is_instance

Adapter = Callable[[Any], Any]

_known: dict[type, Adapter] = {}
# (library, its classes, our module, adapter). The first match wins.
_KINDS = (
    ("numpy.ma", ("MaskedArray",), "masked", "MaskedRows"),
    ("numpy", ("ndarray",), "arrays", "array_rows"),
    ("torch", ("Tensor",), "tensor_kinds", "tensor_rows"),
    ("pyarrow", ("Array", "ChunkedArray"), "arrow", "ArrowRows"),
    ("pyarrow", ("Table", "RecordBatch"), "tables", "TableRows"),
    ("croupier.rows.ragged", ("Ragged",), "ragged", "RaggedRows"),
    ("pandas", ("DataFrame", "Series"), "frames", "FrameRows"),
    ("polars", ("DataFrame", "Series"), "frames", "FrameRows"),
    ("scipy.sparse", ("sparray", "spmatrix"), "sparse", "CsrRows"),
    ("datasets", ("Dataset",), "hugging_face", "dataset_rows"),
    ("h5py", ("Dataset",), "stored", "StoredRows"),
    ("zarr", ("Array",), "stored", "StoredRows"),
)
_SCAN = "For Parquet, pass croupier.scan_parquet(paths) to a Loader"
_STREAM = (
    "can only be read from its start. Pass croupier.from_chunks(make_chunks) to a Loader, where make_chunks(epoch)"
)
NO_RANDOM_ACCESS = (
    "is a scan, which has no random access. Only a Loader, concat, mix, packed, split_rows, kfolds, grouped and unique "
    "take one. To shuffle it or to map its batches, use the Loader's shuffle and transform; to choose rows, "
    "scan_parquet's filter or split_rows; to rebalance, mix(grouped(scan, 'label').values(), weights). Or load its "
    "rows with .read()"
)
# (library, its classes, what to say). Some of these look like containers.
_MISTAKES = (
    ("croupier.scans.scan", ("Scan",), NO_RANDOM_ACCESS),
    ("builtins", ("str", "bytes"), f"has no rows. If it is a path, open it first. {_SCAN}"),
    ("os", ("PathLike",), f"is a path. {_SCAN}; open any other file first, as with np.load(path, mmap_mode='r')"),
    ("polars", ("LazyFrame",), f"has no rows yet. Call .collect(). {_SCAN}"),
    ("pyarrow.dataset", ("Dataset", "Scanner"), f"has no rows yet. Call .to_table(). {_SCAN}"),
    ("pyarrow.parquet", ("ParquetFile", "ParquetDataset"), f"has no rows yet. Call .read(). {_SCAN}"),
    ("dask.dataframe", ("DataFrame",), f"has no rows yet. Call .compute(). {_SCAN}"),
    ("duckdb", ("DuckDBPyRelation",), f"has no rows yet. Call .to_arrow_table(). {_SCAN}"),
    ("h5py", ("Group",), "holds arrays. Pass those, as in {'x': file['x'], 'y': file['y']}"),
    ("zarr", ("Group",), "holds arrays. Pass those, as in {'x': group['x'], 'y': group['y']}"),
    ("datasets", ("DatasetDict", "IterableDatasetDict"), "holds several data sets. Pass one, as in data['train']"),
    ("datasets", ("IterableDataset",), f"{_STREAM} yields from dataset.with_format('arrow').iter(1000). {_SCAN}"),
    ("torch.utils.data", ("DataLoader",), "gives batches already. Pass its .dataset"),
    ("torch.utils.data", ("IterableDataset",), f"{_STREAM} yields lists of its items"),
    ("types", ("GeneratorType",), f"{_STREAM} yields containers of rows"),
)


def adapter_for(data: Any) -> Adapter:
    """Return what makes a `Rows` of this kind of container."""
    if (adapter := _known.get(type(data))) is None:
        adapter = _choose(data)
        if len(_known) < 256:  # Programs that make classes without end must not leak them here.
            _known[type(data)] = adapter
    return adapter


def is_library_container(data: Any) -> bool:
    return any(is_instance(data, library, *classes) for library, classes, _, _ in _KINDS)


def _choose(data: Any) -> Adapter:
    for library, classes, module, name in _KINDS:
        if is_instance(data, library, *classes):
            return _load(module, name)
    if hasattr(data, "take_rows") and hasattr(data, "__len__"):
        return _load("items", "CustomRows")
    for library, classes, advice in _MISTAKES:
        if is_instance(data, library, *classes):
            raise TypeError(f"Data of type {type(data).__name__} {advice}.")
    sequence = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    if isinstance(data, tuple | dict) or _is_columns(data) or (dataclasses.is_dataclass(data) and not sequence):
        return _load("nested", "NestedRows")
    if sequence and not isinstance(data, type):
        return _load("items", "ItemRows")
    raise TypeError(
        f"Data of type {type(data).__name__} has no rows to index. Pass an array, a tensor, a table, a list, an object "
        "with __len__ and __getitem__, or a tuple, dict or dataclass of these. Only a Loader takes what from_chunks "
        "returns."
    )


def _is_columns(data: Any) -> bool:
    return isinstance(data, Mapping) and not hasattr(data, "__getitems__")


def _load(module: str, name: str) -> Adapter:
    adapter: Adapter = getattr(import_module(f"croupier.rows.{module}"), name)
    return adapter
