"""The runtime tract: its spec, which nightlap reads, and its adapter, which the probe runs.

tract isn't installed beside nightlap, so it is imported only inside the functions that the probe calls.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from nightlap.probe.adapter import Adapter, Refusal, Settings, unknown_option
from nightlap.probe.runtime import Needs, Runtime

TRACT = Runtime(
    name="tract",
    package="tract",
    version="0.23.9",
    adapter=__name__,
    needs=(Needs(packages=("onnx==1.24.0",)),),
)


def load(model: Path, settings: Settings) -> Adapter:
    import tract

    for table in ("options", "provider_options"):
        for key in getattr(settings, table):
            raise unknown_option(table, key, [])
    if settings.threads > 1:
        raise Refusal("unsupported", "tract's Python bindings run on one thread.")
    return Runnable(model, tract.onnx().load(model))


class Runnable(Adapter):
    def __init__(self, model: Path, graph: Any) -> None:
        self._model = model
        self._inputs = [graph.input_name(index) for index in range(graph.input_count())]
        self._runnable = graph.into_model().into_runnable()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        import onnx

        # tract calls an output after its node, so the names come from the file.
        outputs = onnx.load(self._model, load_external_data=False).graph.output
        results = self.bind(inputs)()
        return {output.name: results[index] for index, output in enumerate(outputs)}

    def bind(self, inputs: Mapping[str, Any]) -> Callable[[], list[Any]]:
        """The call that is timed."""
        ordered = [inputs[name] for name in self._inputs]
        return lambda: [tensor.to_numpy() for tensor in self._runnable.run(ordered)]
