"""Run models that are split between an emulated Marvell ML accelerator and the host."""

import importlib
from typing import TYPE_CHECKING

from tvm_ext.errors import Error

if TYPE_CHECKING:
    from hybrid import mldev
    from hybrid.analysis.compare import compare
    from hybrid.analysis.estimate import estimate
    from hybrid.analysis.explain import explain
    from hybrid.analysis.profile import profile
    from hybrid.analysis.tune import tune
    from hybrid.runtime.graph_module import GraphModule
    from hybrid.runtime.model import Model
    from hybrid.runtime.opening import compile, inspect, load

__all__ = [
    "Error",
    "GraphModule",
    "Model",
    "compare",
    "compile",
    "estimate",
    "explain",
    "inspect",
    "load",
    "mldev",
    "profile",
    "tune",
]

# Each name is imported when it is first used, so that a process that only loads and runs starts quickly.
_SUBMODULES = ("demo", "mldev", "ray")
_HOMES = {
    "GraphModule": "runtime.graph_module",
    "Model": "runtime.model",
    **dict.fromkeys(("compile", "inspect", "load"), "runtime.opening"),
    **{name: f"analysis.{name}" for name in ("compare", "estimate", "explain", "profile", "tune")},
}


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
