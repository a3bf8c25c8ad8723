"""Croupier shuffles and deals training data. Each name loads on first use, so importing the package is instant."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.2.0"

_NAMES = {
    "files.shuffle": "shuffle_files",
    "loading.buffer.shuffle_buffer": "ShuffleBuffer",
    "loading.loader": "Loader",
    "loading.sampler": "BatchSampler",
    "loading.feeds.stream": "from_chunks",
    "ops.pooling.functions": "avg_pool2d avg_pool2d_backward max_pool2d max_pool2d_backward",
    "ops.shuffle": "permutation shuffle take",
    "ops.unique": "unique",
    "order.permutation": "Permutation",
    "rows.collate": "collate unbatch",
    "rows.ragged": "Ragged",
    "runtime.threads": "get_num_threads set_num_threads",
    "sources.parquet.scan": "scan_parquet",
    "views.batched": "batched",
    "views.concat": "concat",
    "views.mix": "mix",
    "views.mapped": "mapped",
    "views.packed": "packed",
    "views.padding": "pad_sequences",
    "views.resample": "oversample sample undersample",
    "views.splits": "kfolds leave_p_out split_rows time_folds",
    "views.subset": "filtered grouped shuffled subset",
    "views.windows": "windows",
}

if TYPE_CHECKING:
    from croupier import nn as nn
    from croupier.files.shuffle import shuffle_files as shuffle_files
    from croupier.loading.buffer.shuffle_buffer import ShuffleBuffer as ShuffleBuffer
    from croupier.loading.feeds.stream import from_chunks as from_chunks
    from croupier.loading.loader import Loader as Loader
    from croupier.loading.sampler import BatchSampler as BatchSampler
    from croupier.ops.pooling.functions import avg_pool2d as avg_pool2d
    from croupier.ops.pooling.functions import avg_pool2d_backward as avg_pool2d_backward
    from croupier.ops.pooling.functions import max_pool2d as max_pool2d
    from croupier.ops.pooling.functions import max_pool2d_backward as max_pool2d_backward
    from croupier.ops.shuffle import permutation as permutation
    from croupier.ops.shuffle import shuffle as shuffle
    from croupier.ops.shuffle import take as take
    from croupier.ops.unique import unique as unique
    from croupier.order.permutation import Permutation as Permutation
    from croupier.rows.collate import collate as collate
    from croupier.rows.collate import unbatch as unbatch
    from croupier.rows.ragged import Ragged as Ragged
    from croupier.runtime.threads import get_num_threads as get_num_threads
    from croupier.runtime.threads import set_num_threads as set_num_threads
    from croupier.sources.parquet.scan import scan_parquet as scan_parquet
    from croupier.views.batched import batched as batched
    from croupier.views.concat import concat as concat
    from croupier.views.mapped import mapped as mapped
    from croupier.views.mix import mix as mix
    from croupier.views.packed import packed as packed
    from croupier.views.padding import pad_sequences as pad_sequences
    from croupier.views.resample import oversample as oversample
    from croupier.views.resample import sample as sample
    from croupier.views.resample import undersample as undersample
    from croupier.views.splits import kfolds as kfolds
    from croupier.views.splits import leave_p_out as leave_p_out
    from croupier.views.splits import split_rows as split_rows
    from croupier.views.splits import time_folds as time_folds
    from croupier.views.subset import filtered as filtered
    from croupier.views.subset import grouped as grouped
    from croupier.views.subset import shuffled as shuffled
    from croupier.views.subset import subset as subset
    from croupier.views.windows import windows as windows
else:
    _HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name in ("hf", "nn"):
            return import_module(f"croupier.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'croupier' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"croupier.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
