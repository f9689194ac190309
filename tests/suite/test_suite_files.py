import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightlap.engine.core.errors import UserError
from nightlap.engine.suite.loading import load_suite, parse_suite
from support.command import nightlap

WORKLOAD = '[[workload]]\nname = "encoder"\nmodel = "models/encoder.onnx"\n'
SWEPT = f"""{WORKLOAD}was = "bert"
dims = {{ sequence = 128, batch = [1, 8] }}
inputs.ids = {{ file = "ids.npy" }}
timing = {{ runs = 7 }}

[[target]]
name = "ort"
threads = [1, 2]
version = "1.27.0"

[[target]]
name = "gpu"
device = "cuda"
agents = ["a100"]

[[exclude]]
workload = "encoder[batch=8]"
target = "ort[threads=2]"

[timing]
runs = 50
warmup = 3
"""
MISTAKES = {
    WORKLOAD + "dim = { batch = 1 }": 'workload "encoder": unknown key "dim". Did you mean "dims"?',
    WORKLOAD + "inputs.ids = { fil = 1 }": 'unknown key "inputs.ids.fil". Did you mean "fill"?',
    WORKLOAD + 'dims = { batch = "8" }': "dims.batch must be a whole number",
    WORKLOAD + "dims = { batch = [] }": "dims.batch is an empty list",
    WORKLOAD + "threads = 2": 'unknown key "threads". It belongs under [[target]].',
    "runs = 5\n" + WORKLOAD: 'unknown key "runs". It belongs under [timing].',
    WORKLOAD + 'inputs.ids = { low = "1" }': "inputs.ids.low must be a number, not",
    WORKLOAD + "inputs.ids = { fill = [1] }": "must be true or false, or a number, or text in quotes",
    WORKLOAD + '[[target]]\nruntime = ["onnxruntime", "opencv"]': "Give each runtime its own [[target]]",
    '[[workload]]\nname = "k"\ngenerate = "topk"\nparams.shape = [1000, 100]': 'Write "1000x100" for one',
    '[[workload]]\nname = "o"\ngenerate = "op"\nparams.op_type = "Relu"': 'Did you mean "op"?',
    WORKLOAD + 'sha256 = "abc"': "64 hexadecimal digits",
    WORKLOAD + 'generate = "dense"': "exactly one of",
    WORKLOAD + '[[target]]\nruntime = "onnxrutime"': 'Did you mean "onnxruntime"?',
    WORKLOAD + "[[target]]\nversion = 1.27": "version must be text in quotes",
    WORKLOAD + "[[target]]\nversion = 1.27.0": "Put text in quotes",
    WORKLOAD + '[[target]]\nruntime = "openvino"\ndevice = "cuda"': 'openvino has no device "cuda"',
    WORKLOAD + '[[target]]\npackages = ["--index-url=x"]': "Give a requirement",
    WORKLOAD + "[[targets]]": 'Did you mean "target"?',
    WORKLOAD + "[timing]\nruns = 0": "[timing]: runs should be greater than or equal to 1",
    WORKLOAD + '[schedule]\ncron = "nightly"': "five fields",
    WORKLOAD + '[schedule]\ntimezone = "Europe/Berln"': 'Did you mean "Europe/Berlin"?',
    WORKLOAD + '[[exclude]]\nworkload = "encodr"': 'Did you mean "encoder"?',
    WORKLOAD + WORKLOAD: 'two workloads are called "encoder"',
    WORKLOAD + f"dims = {{ a = {list(range(999))}, b = {list(range(999))} }}": "the limit is 10,000",
    WORKLOAD.replace("[[workload]]", "[workload]"): "double brackets",
    WORKLOAD.replace('"encoder"', "\u201cencoder\u201d"): "curly quotes",
    '[[workload]]\nname = "rnn"\ngenerate = "rnn"\nparams = { hiden = 8 }': 'Did you mean "hidden"?',
    "": "has no workload",
}


def load(folder, text, encoding="utf-8"):
    (folder / "suite.toml").write_text(text, encoding)
    return load_suite(folder / "suite.toml")


def names(pairs):
    return [f"{workload.name} {target.name}" for workload, target in pairs]


def test_sweeps_multiply_and_exclusions_remove(tmp_path):
    assert names(load(tmp_path, SWEPT).pairs(pool="cpu")) == [
        "encoder[batch=1,sequence=128] ort[threads=1]",
        "encoder[batch=1,sequence=128] ort[threads=2]",
        "encoder[batch=8,sequence=128] ort[threads=1]",
    ]


def test_a_workload_has_absolute_paths_its_own_timing_and_its_former_name(tmp_path):
    workload = load(tmp_path, SWEPT).workloads[0]
    assert workload.model == str(tmp_path / "models/encoder.onnx")
    assert workload.inputs["ids"].file == str(tmp_path / "ids.npy")
    assert (workload.timing.runs, workload.timing.warmup) == (7, 3)
    assert workload.was == "bert[batch=1,sequence=128]"


def test_a_target_that_names_its_agents_goes_to_no_other(tmp_path):
    suite = load(tmp_path, SWEPT)
    assert [len(suite.pairs(agent, "gpu")) for agent in ("a100", "gpu")] == [2, 0]


def test_a_narrowed_run_still_expects_the_whole_suite(tmp_path):
    suite = load(tmp_path, SWEPT).narrow(["batch=8"], ["ort"])
    run = suite.new_run("cpu", "cpu")
    assert (len(suite.pairs()), len(run.expected), run.narrowed, run.ad_hoc) == (1, 3, True, False)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_suite_saved_on_windows_is_the_same_suite(tmp_path, encoding):
    assert load(tmp_path, SWEPT.replace("\n", "\r\n"), encoding) == load(tmp_path, SWEPT)


@pytest.mark.parametrize(("text", "message"), MISTAKES.items(), ids=MISTAKES.values())
def test_a_mistake_gets_the_file_the_key_and_the_fix(tmp_path, text, message):
    with pytest.raises(UserError, match=f"suite.toml.*{re.escape(message)}"):
        load(tmp_path, text)


def test_a_mistake_never_repeats_an_alert_url(tmp_path):
    with pytest.raises(UserError, match="urls must be a list") as refusal:
        load(tmp_path, WORKLOAD + '[alerts]\nurls = "slack://secret"')
    assert "secret" not in str(refusal.value)


def test_the_starter_loads_with_or_without_its_comments_and_is_never_overwritten(tmp_path):
    assert nightlap("init", tmp_path).code == 0
    text = (tmp_path / "suite.toml").read_text()
    assert names(load(tmp_path, text).pairs()) == ["dense ort"]
    assert len(load(tmp_path, re.sub(r"(?m)^# (?=\[|[\w.]+ = )", "", text)).pairs()) == 9
    assert nightlap("init", tmp_path).code == 2


KEYS = st.sampled_from(
    "name model generate params dims inputs outputs timing runs version threads device packages was fill "  # noqa: SIM905
    "shape file workload target cron timezone urls tolerance callers python".split()
)
VALUES = st.recursive(
    st.booleans() | st.integers(-2, 9) | st.floats() | st.text(max_size=6) | st.sampled_from(["rnn", "~x/y"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)
TABLES = st.dictionaries(KEYS, VALUES, max_size=2)


@given(TABLES, TABLES, st.dictionaries(st.sampled_from(["timing", "schedule", "alerts", "exclude"]), VALUES))
def test_any_tables_give_a_suite_or_a_user_error(workload, target, rest):
    data = {"workload": [{"name": "a", "model": "a.onnx"} | workload], "target": [target], **rest}
    try:
        assert parse_suite(data, Path("/"), "suite.toml").pairs()
    except UserError as error:
        assert str(error).startswith("suite.toml")  # noqa: PT017


@given(
    st.dictionaries(st.sampled_from("abcd"), st.sets(st.integers(0, 99), min_size=1, max_size=3).map(sorted))
)
def test_names_are_distinct_and_do_not_depend_on_the_order_of_keys(dims):
    def workload_names(dims):
        suite = parse_suite(
            {"workload": [{"name": "a", "model": "a.onnx", "dims": dims}]}, Path("/"), "s.toml"
        )
        return sorted(workload.name for workload, _ in suite.series)

    assert workload_names(dims) == sorted(set(workload_names(dict(reversed(dims.items())))))
