"""All that the parent can ask of a probe. Each public method is one request."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from itertools import cycle, islice
from pathlib import Path
from types import ModuleType
from typing import Any

from . import chunks, clock, lending, profiles, scenarios, vulkan
from .adapter import Adapter, Call, Refusal, Settings
from .values import Value, read_values


class Worker:
    def __init__(self, heartbeat: Callable[[], None]) -> None:
        self._heartbeat = heartbeat
        self._runtimes: dict[str, ModuleType] = {}
        self._loaded: Adapter | None = None
        self._fed: list[list[Mapping[str, Value]]] = []
        self._calls: Iterator[Call] = iter(())
        self._yielded: Iterator[Any] = iter(())

    def start(self, runtime: str, module: str, adapter: list[str], borrowed: dict[str, str]) -> None:
        try:
            for name, file in borrowed.items():
                lending.borrow(name, file)
            # The adapter goes first, since it may have to keep the runtime's telemetry from starting.
            loaded = lending.import_plugin(*adapter)
            import_module(module)
        except Exception as error:
            raise Refusal("unavailable", f"{sys.executable} can't import {runtime}: {error}") from error
        self._runtimes[runtime] = loaded

    def load(self, runtime: str, model: str, settings: dict[str, Any]) -> dict[str, Any]:
        self.unload()
        stopwatch, start = clock.Stopwatch(), time.perf_counter()
        adapter: Adapter = self._runtimes[runtime].load(Path(model), Settings(**settings))
        load_ms = (time.perf_counter() - start) * 1e3
        self._loaded, self._loaded_with = adapter, (runtime, settings)
        return {
            "load_ms": load_ms,
            **stopwatch.read(),
            "placement": adapter.placement(),
            "device": adapter.device(),
        }

    def unload(self) -> None:
        self._loaded, self._fed, self._calls, self._yielded = None, [], iter(()), iter(())

    def run(self, inputs: str, chunk_rows: int | None) -> dict[str, Value]:
        parts = chunks.split(read_values(Path(inputs)), chunk_rows)
        return chunks.join([self._adapter.run(part) for part in parts])

    def feed(self, inputs: list[str], chunk_rows: int | None) -> None:
        self._fed = [chunks.split(read_values(Path(path)), chunk_rows) for path in inputs]
        self._calls = cycle(self._bind(self._adapter))

    def time(self, runs: int, min_seconds: float) -> dict[str, Any]:
        stopwatch = clock.Stopwatch()
        samples_ms = clock.time_calls(self._calls, runs, min_seconds, self._heartbeat)
        return {"samples_ms": samples_ms, **stopwatch.read()}

    def time_on_device(self, warmup: int, runs: int, min_seconds: float) -> list[float]:
        calls = []
        for parts in self._fed:
            bound = [call for part in parts if (call := self._adapter.bind_on_device(part))]
            if len(bound) < len(parts):
                return []
            calls.append(chunks.in_turn(bound))
            self._heartbeat()
        clock.time_calls(cycle(calls), warmup, 0, self._heartbeat)
        return clock.time_calls(cycle(calls), runs, min_seconds, self._heartbeat)

    def call(self, source: str, name: str, file: str, arguments: dict[str, Any]) -> Any:
        model = scenarios.Model(self._adapter, self._fed, self._load_another, self._heartbeat)
        return scenarios.defined(source, name, file)(model, **arguments)

    def iterate(self, source: str, name: str, file: str, arguments: dict[str, Any]) -> None:
        self._yielded = self.call(source, name, file, arguments)

    def advance(self) -> list[Any]:
        """The next value of the latest `iterate`, in a list that is empty at its end."""
        return list(islice(self._yielded, 1))

    def operator_times(self, skipped_runs: int) -> list[dict[str, Any]]:
        calls_per_run = len(self._fed[0])
        return profiles.per_run(self._adapter.profile()[skipped_runs * calls_per_run :], calls_per_run)

    def optimizers(self, runtime: str, model: str, settings: dict[str, Any]) -> dict[str, bool]:
        listing = getattr(self._runtimes[runtime], "optimizers", None)
        return dict(listing(Path(model), Settings(**settings))) if listing else {}

    def placement(self) -> dict[str, Any] | None:
        return self._adapter.placement()

    def vulkan_adapters(self) -> list[dict[str, Any]]:
        return vulkan.adapters()

    def opencl_device(self) -> Any:
        return self._runtimes["opencv"].opencl_device()

    def peak_memory_mb(self) -> float:
        # ru_maxrss starts from the parent's size at the fork; VmHWM starts afresh at the exec.
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024

    @property
    def _adapter(self) -> Adapter:
        if self._loaded is None:
            raise Refusal("crashed", "No model is loaded.")
        return self._loaded

    def _load_another(self, model: Path) -> Adapter:
        runtime, settings = self._loaded_with
        adapter: Adapter = self._runtimes[runtime].load(model, Settings(**settings))
        return adapter

    def _bind(self, adapter: Adapter) -> list[Call]:
        return [chunks.in_turn([adapter.bind(part) for part in parts]) for parts in self._fed]
