"""TensorRT compiles a model into an engine, which can take minutes. One serves all of a run's probes."""

import tempfile
from functools import cache
from pathlib import Path
from typing import Any

from ..core.home import cache_folder
from ..core.records.base import fingerprint
from ..suite.target import Target
from .environment import Environment

BUILD_SECONDS = 3600.0
"""The least time that any request gets. With a free dimension, each run on a new size may build."""


def cache_options(model: Path, target: Target, environment: Environment) -> dict[str, Any]:
    """The provider options for the caches that the target doesn't set itself."""
    # The provider names an engine after the graph's names alone: new weights or options would find the old.
    files = [path for path in model.parent.iterdir() if path.name.startswith(model.name)]
    content = sorted([str(path), path.stat().st_size, path.stat().st_mtime_ns] for path in files)
    packages = fingerprint(dict(environment.packages))[:20]
    engine = fingerprint([content, packages, target.options, target.provider_options])[:20]
    folders = {"engine": Path(_engines().name, engine), "timing": cache_folder("tensorrt") / packages}
    options: dict[str, Any] = {}
    for kind, folder in folders.items():
        if not any(key.startswith(f"trt_{kind}_cache") for key in target.provider_options):
            folder.mkdir(exist_ok=True)
            options |= {f"trt_{kind}_cache_enable": True, f"trt_{kind}_cache_path": str(folder)}
    return options


@cache
def _engines() -> tempfile.TemporaryDirectory[str]:
    """Engines last as long as this process, so none outlives a driver. The timings that chose its kernels
    are kept, which makes the next build quick and alike."""
    return tempfile.TemporaryDirectory(prefix="nightlap-engines-", ignore_cleanup_errors=True)
