import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

ROOT = Path(__file__).parents[2]
LAYERS = ("cli", "api", "deployments", "flows", "tasks", "dashboards", "warehouse", "engine", "probe")
HEAVY = {"cv2", "duckdb", "great_expectations", "numpy", "onnx", "onnxruntime", "pandas", "prefect"}


@pytest.mark.index
def test_the_wheel_holds_the_source_tree_and_nothing_else(tmp_path):
    shutil.copytree(
        ROOT, tmp_path / "copy", ignore=shutil.ignore_patterns(".*", "__pycache__", "build", "*.egg-info")
    )
    subprocess.run([find_uv_bin(), "build", "-q", "--wheel", "-o", tmp_path, tmp_path / "copy"], check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
    files = [path for layer in LAYERS for path in (tmp_path / "copy" / layer).rglob("*") if path.is_file()]
    source = {
        "__init__.py",
        "__main__.py",
        "py.typed",
        *(str(f.relative_to(tmp_path / "copy")) for f in files),
    }
    assert packed == {f"nightlap/{name}" for name in source}


def test_the_lock_pins_every_dependency_and_holds_no_url():
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    assert all(re.fullmatch(r"[\w.-]+==[\w.]+( ; .*)?", line) for line in lines)
    locked = dict(line.partition(" ;")[0].split("==") for line in lines)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    for wanted in map(Requirement, project["project"]["dependencies"] + project["dependency-groups"]["dev"]):
        assert locked[canonicalize_name(wanted.name)] in wanted.specifier


def test_no_name_stands_for_two_classes():
    sources = (path.read_text() for layer in LAYERS for path in (ROOT / layer).rglob("*.py"))
    names = Counter(name for source in sources for name in re.findall(r"^class ([A-Z]\w*)", source, re.M))
    assert [name for name, count in names.items() if count > 1] == []


def imported_by(code):
    script = f"import sys\n{code}\nprint(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return {name.partition(".")[0] for name in done.stderr.split()}


def test_no_help_page_imports_a_runtime_or_another_heavy_library():
    code = (
        "from nightlap.cli.main import COMMANDS, run_command\n"
        "assert run_command(['--help']) == 0\n"
        "assert not any(run_command([name, '--help']) for group in COMMANDS.values() for name in group)"
    )
    assert not imported_by(code) & HEAVY


def test_the_package_loads_its_exports_lazily():
    assert not imported_by("import nightlap") & HEAVY
    assert imported_by("from nightlap import find_changes") & HEAVY == {"numpy"}
