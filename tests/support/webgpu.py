"""A real device for the tests: WebGPU, on a GPU or on lavapipe."""

import pytest

from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.runtimes.devices import require_device
from nightlap.engine.suite.target import parse_target


@pytest.fixture(scope="session")
def webgpu():
    target = parse_target("onnxruntime:webgpu")
    try:
        require_device(target)
    except NotMeasured as error:
        pytest.skip(f'{error.reason} For these tests: eval "$(bash .ci/lavapipe)"')
    return target
