"""The real onnxruntime-gpu wheel, over stand-ins for NVIDIA's libraries.

Placement, option parsing, the allocator, IOBinding and the error paths are onnxruntime's own. Models of
matrix products give right answers, and no time means anything.
"""

import ctypes
import re
import subprocess
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import onnx
import pynvml
import pytest
from onnx import helper, numpy_helper

from nightlap.engine.runtimes.environment import host_environment
from nightlap.engine.runtimes.environments.resolve import resolve_environment
from nightlap.engine.suite.target import Target

HERE = Path(__file__).parent
WHEEL = f"onnxruntime-gpu=={host_environment().runtime_version}"
"""As a target's own build, so that NVIDIA's wheels aren't installed with it."""


def compile_library(source, library, *flags):
    command = ["gcc", "-O2", "-shared", "-fPIC", HERE / source, "-o", library, *flags]
    subprocess.run(command, check=True)
    return library


@pytest.fixture(scope="session")
def nvml_libraries(tmp_path_factory):
    """Today's NVML, and one from before the functions that pynvml asks for."""
    return [
        compile_library("nvml.c", tmp_path_factory.mktemp("nvml") / "libnvidia-ml.so.1", *flags)
        for flags in ((), ("-DOLD_LIBRARY",))
    ]


@dataclass
class Card:
    folder: Path
    patch: pytest.MonkeyPatch

    def set(self, **settings):
        """See card.h, cuda.c and nvml.c for the names."""
        for name, value in settings.items():
            self.patch.setenv(f"CARD_{name.upper()}", str(value))

    def use(self, nvml):
        self.patch.setattr(pynvml, "nvmlLib", ctypes.CDLL(str(nvml)))
        self.patch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})


@pytest.fixture
def card(nvml_libraries, tmp_path, monkeypatch):
    """A card as NVML sees it."""
    card = Card(tmp_path / "card", monkeypatch)
    card.folder.mkdir()
    card.set(folder=card.folder)
    card.use(nvml_libraries[0])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return card


@pytest.fixture(scope="session")
def cuda_libraries(tmp_path_factory):
    """One library, under each name that the provider links."""
    folder = tmp_path_factory.mktemp("cuda")
    environment = resolve_environment(Target(name="wheel", packages=[WHEEL]))
    (provider,) = environment.python.parents[1].glob("lib/*/*/onnxruntime/capi/*_providers_cuda.so")
    linked = subprocess.check_output(["readelf", "-W", "--dynamic", "--dyn-syms", provider], text=True)
    functions = set(re.findall(r" UND (_*cu\w+)", linked))
    (rest := folder / "rest.c").write_text(
        "".join(f"__attribute__((weak)) int {name}(void) {{ return 0; }}\n" for name in functions)
    )
    library = compile_library("cuda.c", folder / "stand-in.so", rest)
    for name in re.findall(r"\[(libcu\S+)\]", linked):
        (folder / name).symlink_to(library)
    return folder


@pytest.fixture
def cuda(card, cuda_libraries, nvml_libraries, monkeypatch):
    """The same card, which onnxruntime can now use."""
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{cuda_libraries}:{nvml_libraries[0].parent}")
    return card


def products(path, width=8, layers=2, rows=4, reshaped=False):
    """A model that the stand-in computes. If `reshaped`, some of its nodes stay on the CPU."""
    random = np.random.default_rng(width)
    names = ["x", *(f"h{index}" for index in range(1, layers)), "y"]
    weights = [
        numpy_helper.from_array(
            (random.standard_normal((width, width)) / width**0.5).astype("f"), f"w{index}"
        )
        for index in range(layers)
    ]
    nodes = [helper.make_node("MatMul", [names[i], f"w{i}"], [names[i + 1]]) for i in range(layers)]
    if reshaped:
        rows, nodes[-1].output[0] = "batch", "last"
        nodes += [
            helper.make_node("Shape", ["last"], ["shape"]),
            helper.make_node("Abs", ["shape"], ["sizes"]),
            helper.make_node("Reshape", ["last", "sizes"], ["y"]),
        ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [rows, width]) for name in "xy")
    graph = helper.make_graph(nodes, "products", [x], [y], weights)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def cuda_suite(folder, models, target="", timing=""):
    """`target` and `timing` are lines of TOML for those tables."""
    quick = {"runs": 4, "warmup": 1, "min_seconds": 0, "processes": 1, "profile": "false"}
    lines = [
        "[timing]",
        *(f"{key} = {value}" for key, value in quick.items() if key not in timing),
        timing,
        # As far as can be from now, so that no night starts by itself.
        f'[schedule]\ncron = "0 {(datetime.now(UTC).hour + 12) % 24} * * *"',
        *(f'[[workload]]\nname = "{model.stem}"\nmodel = "{model.name}"' for model in models),
        f'[[target]]\nname = "cuda"\ndevice = "cuda"\npackages = ["{WHEEL}"]',
        target,
    ]
    (folder / "suite.toml").write_text("\n".join(lines))
    return folder / "suite.toml"
