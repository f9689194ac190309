"""Suite files whose nights take as little time as a night can."""

from datetime import UTC, datetime

from nightlap.tests.support.models import dense

EVERY_MINUTE = '[schedule]\ncron = "* * * * *"\n'
CPU_AND_GPU = '[[target]]\nname = "host"\n[[target]]\nname = "card"\ndevice = "webgpu"\n'
QUICK_TIMING = """
[timing]
runs = 6
warmup = 1
min_seconds = 0
processes = 1
profile = false
"""


def write_suite(folder, workloads=("small",), more="", timing=QUICK_TIMING):
    """A suite of dense models in `folder/models`. `more` is TOML that follows the last workload."""
    if "[schedule]" not in more:
        # As far as can be from now, so that no night starts by itself.
        more += f'[schedule]\ncron = "0 {(datetime.now(UTC).hour + 12) % 24} * * *"\n'
    tables = []
    for name in workloads:
        dense(folder / "models" / f"{name}.onnx", batch=1)
        tables.append(f'[[workload]]\nname = "{name}"\nmodel = "models/{name}.onnx"\n')
    path = folder / "suite.toml"
    path.write_text(timing + "".join(tables) + more)
    return path
