"""Write the home that later releases must open.

A home records its host's name, its paths and its Python's, and these must be nobody's. So run this in a
container whose host name is `example`, with nightlap's wheel installed below /srv/example:

    /srv/example/venv/bin/python write_home.py

Run it once for each new format. It takes a few minutes, and leaves format-N.tar.xz beside itself: the home,
the suite that wrote it, and what its views held. First make the nights below use whatever the format adds.
"""

import json
import os
import platform
import subprocess
import sys
import tarfile
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

import numpy as np
import onnx
from onnx import helper

from nightlap.engine.core import home
from support.models import dense, save_model, tensor

HOST, PLACE = "example", "/srv/example"
SUITE = """
[[workload]]
name = "encoder"
model = "encoder.onnx"
dims = { batch = 64 }

[[workload]]
name = "classifier"
model = "classifier.onnx"
budget_ms = 1e-6

[[workload]]
name = "scorer"
model = "scorer.onnx"
quality = { data = "test.npz", labels = "label" }
soak = { calls = 200 }

[[workload]]
name = "folded"
model = "folded.onnx"

[[target]]
name = "ort"

[[target]]
name = "tuned"
options = { graph_optimization_level = "LEVEL" }

[[exclude]]
workload = "folded"
target = "ort"

[[exclude]]
workload = "*er"
target = "tuned"

[timing]
runs = 20
min_seconds = 0
processes = 2

[deadlines]
explain_seconds = 60

[detection]
race_seconds = 6
"""
EXPECTATION = """
description = "No latency is over a second."
query = "FROM metrics WHERE metric = 'median_ms'"

[[expect]]
type = "expect_column_values_to_be_between"
column = "value"
max_value = 1000
"""


class Webhook(BaseHTTPRequestHandler):
    """It also stands in for an empty package index, so that no search installs another release."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()

    def do_GET(self):
        self.send_error(404)


def nightlap(*arguments):
    done = subprocess.run([sys.executable, "-m", "nightlap", *arguments, "--json"], stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def commit():
    for words in (["init"], ["add", "suite.toml", "*.onnx"], ["commit", "--allow-empty", "-m", "A night"]):
        author = ["-c", "user.name=nightlap", "-c", "user.email=nightlap@example.invalid"]
        subprocess.run(["git", *author, *words], check=True, capture_output=True)


def classifier(path):
    """The reference evaluator has no Inverse, so its outputs get frozen."""
    node = helper.make_node("Inverse", ["x"], ["y"], domain="com.microsoft")
    model = onnx.load(save_model(path, [node], [tensor("x", [4, 4])], [tensor("y", [4, 4])]))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, path)


def scorer(path, weights):
    node = helper.make_node("MatMul", ["x", "w"], ["logits"], "head")
    save_model(path, [node], [tensor("x", ["batch", 4])], [tensor("logits", ["batch", 4])], {"w": weights})


def folded(path):
    """Nearly all of its work is on constants, so it is far slower without graph optimisation."""
    nodes = [
        helper.make_node("MatMul", ["w", "w"], ["square"]),
        helper.make_node("MatMul", ["x", "square"], ["y"]),
    ]
    weights = {"w": np.eye(192, dtype=np.float32)}
    save_model(path, nodes, [tensor("x", [1, 192])], [tensor("y", [1, 192])], weights)


def live_three_nights():
    classifier(Path("classifier.onnx"))
    folded(Path("folded.onnx"))
    examples = np.random.default_rng(0).integers(-99, 99, (200, 4)).astype(np.float32)
    np.savez("test.npz", x=examples, label=examples.argmax(axis=1))
    for is_sound in (True, False, False):
        Path("suite.toml").write_text(SUITE.replace("LEVEL", "all" if is_sound else "disable"))
        dense(Path("encoder.onnx"), 4 if is_sound else 32, width=32)
        scorer(Path("scorer.onnx"), np.diag(np.float32([1, 1, 1, 1 if is_sound else -1])))
        commit()
        night = nightlap("run", "suite.toml")
    nightlap("exclude", night["measurements"][0]["run_id"], "--note", "a backup was running")
    (over_budget,) = (each for each in night["findings"] if each["kind"] == "over_budget")
    nightlap("findings", "accept", over_budget["id"], "--note", "the budget is a wish")
    (less_accurate,) = (each for each in night["findings"] if each["metric"] == "accuracy")
    nightlap("findings", "dismiss", less_accurate["id"], "--note", "class 3 is retired")


def add_history_and_settings():
    rows = (
        f"2026-01-{day:02},legacy,ort,ci,{day:07x},{metric},{value + day % 3 / 50},{unit}\n"
        for day in range(1, 31)
        for metric, value, unit in [("median_ms", 5 if day < 20 else 8, "ms,"), ("drift", 2, "px,lower")]
    )
    heading = "measured_at,workload,target,agent,commit,metric,value,unit,better\n"
    Path("old.csv").write_text(heading + "".join(rows) + "2026-01-01,legacy,ort,laptop,,median_ms,9,ms,\n")
    nightlap("import", "old.csv")
    nightlap("retire", "laptop")
    for name, text in {
        "views/slow.sql": "CREATE VIEW slow AS FROM measurements WHERE median_ms > 6",
        "expectations/quick.toml": EXPECTATION,
        "gate.toml": "max_noise = 0.9\n",
    }.items():
        Path("home", name).parent.mkdir(exist_ok=True)
        Path("home", name).write_text(text)
    nightlap("check")


def main():
    archive = Path(__file__).absolute().with_name(f"format-{home.FORMAT_VERSION}.tar.xz")
    if archive.exists():
        sys.exit(f"{archive} exists, and must never change.")
    if platform.node() != HOST or not Path(home.__file__).is_relative_to(PLACE):
        sys.exit(f"Run this on a host called {HOST}, with nightlap's wheel installed below {PLACE}.")
    webhook = HTTPServer(("127.0.0.1", 0), Webhook)
    threading.Thread(target=webhook.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory(prefix="project-", dir=PLACE) as folder:
        os.chdir(folder)
        for name in [name for name in os.environ if name.startswith(("NIGHTLAP_", "PREFECT_API_", "UV_"))]:
            del os.environ[name]
        os.environ.update(NIGHTLAP_HOME=f"{folder}/home", NIGHTLAP_CACHE=f"{folder}/cache")
        address = f"127.0.0.1:{webhook.server_port}"
        os.environ.update(NIGHTLAP_ALERT_URLS=f"json://{address}/", UV_DEFAULT_INDEX=f"http://{address}/")
        live_three_nights()
        add_history_and_settings()
        views = nightlap(
            "sql", "SELECT table_name FROM information_schema.tables WHERE table_schema = 'main'"
        )
        held = {view["table_name"]: nightlap("sql", f"FROM {view['table_name']}") for view in views}
        if empty := [view for view, rows in held.items() if not rows]:
            sys.exit(f"These views have no rows to keep: {', '.join(empty)}.")
        Path("views.json").write_text(json.dumps(held))
        Path("home/report.html").unlink()
        with tarfile.open(archive, "w:xz") as tar:
            for name in ("home", "suite.toml", *sorted(Path().glob("*.onnx")), "test.npz", "views.json"):
                tar.add(name)


if __name__ == "__main__":
    main()
