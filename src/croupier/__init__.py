"""Croupier shuffles and deals training data. Each name loads on first use, so importing the package is instant."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

_MODULES = {
    "loading.loader": ("Loader",),
    "loading.buffer": ("ShuffleBuffer",),
    "loading.stream": ("from_chunks",),
    "rows.ragged": ("Ragged",),
    "sources.scan": ("scan_parquet",),
    "ops.unique": ("unique",),
    "ops.pooling.functions": ("max_pool2d", "max_pool2d_backward", "avg_pool2d", "avg_pool2d_backward"),
    "loading.sampler": ("BatchSampler",),
    "files.shuffle": ("shuffle_files",),
    "ops.shuffle": ("permutation", "shuffle", "take"),
    "order.permutation": ("Permutation",),
    "rows.collate": ("collate", "unbatch"),
    "views.subset": ("subset", "shuffled", "filtered", "grouped"),
    "views.batched": ("batched",),
    "views.mapped": ("mapped",),
    "views.concat": ("concat", "mix"),
    "views.windows": ("windows",),
    "views.splits": ("split_rows", "kfolds", "leave_p_out", "time_folds"),
    "views.resample": ("oversample", "undersample", "sample"),
    "views.padding": ("pad_sequences",),
    "runtime.threads": ("get_num_threads", "set_num_threads"),
}

if TYPE_CHECKING:
    from croupier.loading.loader import Loader as Loader
    from croupier.ops.shuffle import permutation as permutation
else:
    _HOMES = {name: module for module, names in _MODULES.items() for name in names}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name == "nn":
            return import_module("croupier.nn")
        if name not in _HOMES:
            raise AttributeError(f"module 'croupier' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"croupier.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return [*__all__, "__version__", "nn"]
