import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from nightlap.engine.core.bundles import write_bundle
from nightlap.engine.core.home import Home
from nightlap.engine.core.records.explanation import Explanation, Explanations, Remedy
from nightlap.engine.diagnosis import overnight
from nightlap.engine.diagnosis.cases import new_cases
from nightlap.engine.diagnosis.messages import outcome_sentence
from nightlap.engine.measure.host_lock import host_is_busy
from nightlap.engine.measure.steps import Pipeline
from nightlap.engine.suite.loading import load_suite
from nightlap.warehouse.findings.detect import detect
from nightlap.warehouse.ingest.append import append
from nightlap.warehouse.storage.writer import writing
from support.buried import buried_gelu
from support.command import nightlap
from support.nights import store_night, upgraded_encoder
from support.records import build, measurement, race
from support.server import is_alive
from support.suites import QUICK_TIMING

pytestmark = pytest.mark.slow

APPROXIMATE = '{ "optimization.enable_gelu_approximation" = true }'


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    buried_gelu()


def write_suite(options="{}", more="", atol=2e-5):
    """A target that names its interpreter is tried on no other release, so nothing is installed."""
    Path("suite.toml").write_text(
        f'{QUICK_TIMING}[[workload]]\nname = "net"\nmodel = "net.onnx"\nanswers = false\n'
        f"tolerance = {{ rtol = 0, atol = {atol} }}\n"
        f'[[target]]\nname = "ort"\npython = "{sys.executable}"\noptions = {options}\n'
        f"[detection]\nrace_seconds = 0.1\n{more}"
    )
    return Path("suite.toml").absolute()


def measure(*arguments, **keys):
    """A night on an agent whose home is not the warehouse's."""
    suite, agent = load_suite(write_suite(*arguments, **keys)), Home(Path("agent").absolute())
    store = partial(write_bundle, Home.locate())
    store(run := suite.new_run("cpu"))
    night = Pipeline(suite, suite.pairs(), agent, "cpu", run_id=run.id, store=store)
    ready = night.fetch(night.plan[0])
    night.save(ready, night.benchmark(ready, night.validate(ready)))
    return night


def findings(home):
    with writing(home) as warehouse:
        append(warehouse)
        return detect(warehouse)


def in_place_of_the_search(monkeypatch, code):
    """The next searches run `code`, with `found` as the path of their best so far."""
    script = Path("python").absolute()
    start = (
        "import pathlib, sys\nfound = pathlib.Path(sys.argv[-3], 'explanations', sys.argv[-2], 'found.json')"
    )
    script.write_text(f"#!{sys.executable}\n{start}\n{code}\n")
    script.chmod(0o755)
    monkeypatch.setattr(overnight, "sys", type("sys", (), {"executable": str(script)}))


def test_only_the_first_night_of_a_fault_from_a_runtime_or_a_setting_is_a_case():
    nights = [
        ("{}", 2e-5, 0),
        ("{}", 1e-30, 0),  # Wrong, with the same build as before.
        ("{}", 2e-5, 0),
        (APPROXIMATE, 2e-5, 1),
        (APPROXIMATE, 2e-5, 0),
        ("{}", 2e-5, 0),
        (APPROXIMATE, 2e-5, 1),
    ]
    assert [len(new_cases(measure(options, atol=atol))) for options, atol, _ in nights] == [
        count for *_, count in nights
    ]


def test_a_search_that_ignores_its_budget_is_killed_with_its_children_and_its_best_stands(monkeypatch, home):
    measure()
    night = measure(APPROXIMATE)
    best = Explanation(workload="net", target="ort", problem="wrong_output", optimizers=["Some"])
    in_place_of_the_search(
        monkeypatch,
        "import signal, subprocess, time\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        f"found.write_text({best.model_dump_json()!r})\n"
        "pathlib.Path('pid').write_text(str(subprocess.Popen(['sleep', '3600']).pid))\ntime.sleep(3600)",
    )

    ((found,),) = overnight.explain_night(night, 3)

    assert (found.stopped, found.optimizers) == ("budget", ["Some"])
    pid = int(Path("pid").read_text())
    assert not psutil.pid_exists(pid) or not is_alive(psutil.Process(pid))
    assert not host_is_busy()


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("import os; os.kill(os.getpid(), 9)", "failed: Its process was killed by signal 9."),
        ("raise OSError('https://me:hunter2@host/')", "failed: OSError: https://***@host/."),
    ],
)
def test_a_search_that_dies_says_why(monkeypatch, code, words):
    measure()
    night = measure(APPROXIMATE)
    in_place_of_the_search(monkeypatch, code)
    ((found,),) = overnight.explain_night(night, 600)
    assert outcome_sentence(found) == f"None yet, since the search {words}"


def test_with_no_time_left_the_finding_gives_a_command_that_needs_no_suite_and_no_warehouse(
    monkeypatch, home
):
    measure()
    night = measure(APPROXIMATE)
    (found,) = overnight.explain_night(night, 0)
    write_bundle(home, Explanations(run_id=night.run_id, explanations=found))
    (finding,) = findings(home)
    Path("suite.toml").unlink()

    (shown,) = nightlap("findings", "--json").json["findings"]
    assert shown["remedy"].startswith("None yet, since the search ran out of time. To search again, run `")
    command = shown["remedy"].split("`")[1]
    assert command in " ".join(nightlap("explain", finding.id).err.split())
    monkeypatch.setattr("nightlap.engine.diagnosis.inquiry._REMEDY_RACE_SECONDS", 0.1)
    assert nightlap(*shlex.split(command)[1:], "--json").json["optimizers"] == ["GeluApproximation"]


def test_a_slowdown_gets_the_search_of_a_later_race_of_its_build_and_no_other_finding_does(home):
    for number in range(3):
        store_night(home, number, upgraded_encoder(number), measurement(workload="other"))
    store_night(home, 3, measurement(13.0, build=build("1.27.0")), measurement(workload="other"))
    raced = measurement(13.0, build=build("1.27.0"), baseline_race=race(1.3))
    store_night(home, 4, raced, measurement(workload="other", build=build("1.27.0"), status="crashed"))
    remedy = Remedy(version="1.26.0", status="ok", ratio=0.77, low=0.76, high=0.78)
    found = Explanation(
        workload="encoder", target="ort", problem="slower", remedies=[remedy], measurement_id=raced.id
    )
    write_bundle(home, Explanations(run_id=raced.run_id, explanations=[found]))

    explanations = {each.kind: each.explanation for each in findings(home)}
    assert explanations == {"regression": found, "broken": None, "stale": None}


def test_explaining_that_breaks_down_or_is_turned_off_leaves_the_night_whole(prefect_api, monkeypatch):
    calls = []

    def breaking(*_):
        calls.append(1)
        raise OSError("No space left")

    monkeypatch.setattr("nightlap.tasks.explaining.explain_night", breaking)
    for more in ("", "[deadlines]\nexplain_seconds = 0\n"):
        result = nightlap("run", write_suite(more=more), "--json")
        assert (result.code, result.json["ingested"], calls) == (0, 1, [1])


def test_by_morning_every_surface_has_the_blame_and_the_remedy(prefect_api, webhook, home):
    alerts = f'[alerts]\nurls = ["{webhook.url}"]\n'
    assert nightlap("run", write_suite(more=alerts)).code == 0

    result = nightlap("run", write_suite(APPROXIMATE, alerts))

    blame, remedy = "The optimiser GeluApproximation causes it.", "Disable GeluApproximation: right again"
    (message,) = webhook.messages
    texts = [result.out, message["message"], nightlap("findings").out, home.report.read_text()]
    texts.append(prefect_api.read_artifacts(sort="UPDATED_DESC")[0].data)
    assert [blame in text and remedy in text for text in texts] == [True] * 5
    (finding,) = nightlap("findings", "--json").json["findings"]
    assert Path(finding["explanation"]["reproducer"]["folder"], "reproduce.py").is_file()

    shutil.rmtree(home.root / "findings")
    nightlap("rebuild")
    nightlap("check")
    query = "SELECT blame, remedy, explanation ->> 'problem' AS problem FROM findings"
    stored = {"blame": blame, "remedy": finding["remedy"], "problem": "wrong_output"}
    assert nightlap("sql", query, "--json").json == [stored]
    nightlap("rebuild")
    assert nightlap("sql", query, "--json").json == [stored]
