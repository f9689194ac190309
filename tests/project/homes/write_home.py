"""Write the home that later releases must open:  python write_home.py

Run it once for each new format, with the Python of an installed wheel, since a home records that path.
It leaves format-N.tar.xz beside itself: the home, the suite that wrote it, and what its views held.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

import onnx
from onnx import helper

from nightlap.engine.core.home import FORMAT_VERSION
from support.models import dense, save_model, tensor

SUITE = """
[[workload]]
name = "encoder"
model = "encoder.onnx"
dims = { batch = 64 }

[[workload]]
name = "classifier"
model = "classifier.onnx"
budget_ms = 1e-6

[[target]]
name = "ort"

[timing]
runs = 20
min_seconds = 0
processes = 2
"""


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()


def nightlap(*arguments):
    done = subprocess.run([sys.executable, "-m", "nightlap", *arguments, "--json"], stdout=subprocess.PIPE)
    return json.loads(done.stdout)


def classifier(path):
    """The reference evaluator has no Gelu of this domain, so its outputs get frozen."""
    node = helper.make_node("Gelu", ["x"], ["y"], domain="com.microsoft")
    model = onnx.load(save_model(path, [node], [tensor("x", [1, 8])], [tensor("y", [1, 8])]))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, path)


def live_three_nights():
    Path("suite.toml").write_text(SUITE)
    classifier(Path("classifier.onnx"))
    for layers in (4, 32, 32):
        dense(Path("encoder.onnx"), layers, width=32)
        night = nightlap("run", "suite.toml")
    nightlap("exclude", night["measurements"][0]["run_id"], "--note", "a backup was running")
    (over_budget,) = (finding for finding in night["findings"] if finding["kind"] == "over_budget")
    nightlap("findings", "accept", over_budget["id"], "--note", "the budget is a wish")
    rows = (
        f"2026-01-{day:02},legacy,ort,ci,{(5 if day < 20 else 8) + day % 3 / 50}\n" for day in range(1, 31)
    )
    Path("old.csv").write_text("measured_at,workload,target,agent,median_ms\n" + "".join(rows))
    nightlap("import", "old.csv")
    Path("home/views").mkdir(exist_ok=True)
    Path("home/views/slow.sql").write_text("CREATE VIEW slow AS FROM measurements WHERE median_ms > 6")
    nightlap("check")


def main():
    archive = Path(__file__).absolute().with_name(f"format-{FORMAT_VERSION}.tar.xz")
    if archive.exists():
        sys.exit(f"{archive} exists, and must never change.")
    webhook = HTTPServer(("127.0.0.1", 0), Webhook)
    threading.Thread(target=webhook.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.pop("PREFECT_API_URL", None)
        os.environ.update(NIGHTLAP_HOME=f"{folder}/home", NIGHTLAP_CACHE=f"{folder}/cache")
        os.environ.update(NIGHTLAP_ALERT_URLS=f"json://127.0.0.1:{webhook.server_port}/")
        live_three_nights()
        views = nightlap(
            "sql", "SELECT table_name FROM information_schema.tables WHERE table_schema = 'main'"
        )
        held = {view["table_name"]: nightlap("sql", f"FROM {view['table_name']}") for view in views}
        Path("views.json").write_text(json.dumps(held))
        Path("home/report.html").unlink()
        with tarfile.open(archive, "w:xz") as tar:
            for name in ("home", "suite.toml", "encoder.onnx", "classifier.onnx", "views.json"):
                tar.add(name)


if __name__ == "__main__":
    main()
