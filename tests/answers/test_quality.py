"""Quality on the user's data: the metrics against scikit-learn and SciPy, the formats, and bad data."""

import tracemalloc

import duckdb
import numpy as np
import pandas as pd
import pytest
from onnx import TensorProto, helper
from scipy import special, stats
from sklearn import metrics

from nightlap.engine.core.errors import NotMeasured
from nightlap.engine.runtimes.probes import Probe
from nightlap.engine.validation.answers.compare import compare_answers
from nightlap.engine.validation.answers.quality import check_data, compare_quality, measure_quality
from nightlap.engine.validation.answers.wording import comparison_lines
from support.classifiers import (
    AGAINST_CLASS_3,
    PRUNED,
    WEIGHTS,
    build,
    classifier,
    labelled,
    logits,
    nudged,
    saved,
)
from support.command import nightlap
from support.models import save_model, tensor

DATA = labelled()
X, LABEL = DATA["x"], DATA["label"]
SCORES = logits(X).astype(float)
ACCURACY = metrics.accuracy_score(LABEL, SCORES.argmax(1))


@pytest.fixture
def base(tmp_path):
    return classifier(tmp_path / "base.onnx")


@pytest.fixture
def quality(tmp_path):
    return {"data": saved(tmp_path / "data.npz", **DATA), "labels": "label"}


def value(model, **quality):
    return measure_quality(build(model, quality=quality)).value


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (None, ACCURACY),
        ("top_2", metrics.top_k_accuracy_score(LABEL, SCORES, k=2)),
        ("f1", metrics.f1_score(LABEL, SCORES.argmax(1), average="macro")),
        ("auc", metrics.roc_auc_score(LABEL, special.softmax(SCORES, 1), multi_class="ovr")),
    ],
)
def test_metrics_of_classes_agree_with_scikit_learn(base, quality, metric, expected):
    assert value(base, **quality, metric=metric) == pytest.approx(expected, abs=1e-5)


def test_one_logit_is_a_binary_classifier(tmp_path):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["y"])]
    weights = {"w": np.ones((8, 1), np.float32)}
    model = save_model(tmp_path / "m.onnx", nodes, [tensor("x", ["n", 8])], [tensor("y", ["n", 1])], weights)
    truth = X[:, :4].sum(1) > 0.5
    quality = {"data": saved(tmp_path / "d.npz", x=X, label=truth), "labels": "label"}
    assert value(model, **quality) == metrics.accuracy_score(truth, X.sum(1) > 0)
    assert value(model, **quality, metric="f1") == pytest.approx(metrics.f1_score(truth, X.sum(1) > 0))
    assert value(model, **quality, metric="auc") == pytest.approx(metrics.roc_auc_score(truth, X.sum(1)))


def test_metrics_of_numbers_agree_with_scikit_learn_and_scipy(tmp_path):
    model = classifier(tmp_path / "m.onnx", output="y")
    wanted = SCORES + np.random.default_rng(0).normal(0, 0.2, SCORES.shape)
    quality = {"data": saved(tmp_path / "d.npz", x=X, y=wanted), "labels": "y"}
    cosine = metrics.pairwise.paired_cosine_distances
    assert value(model, **quality) == pytest.approx(metrics.mean_absolute_error(wanted, SCORES))
    assert value(model, **quality, metric="rmse") == pytest.approx(
        metrics.mean_squared_error(wanted, SCORES) ** 0.5
    )
    assert value(model, **quality, metric="cosine") == pytest.approx(1 - cosine(wanted, SCORES).mean())
    gold = -cosine(wanted[::2], wanted[1::2])
    pairs = saved(tmp_path / "pairs.npz", x=X.reshape(-1, 2, 8), gold=gold)
    expected = stats.spearmanr(gold, -cosine(SCORES[::2], SCORES[1::2])).statistic
    assert value(model, data=pairs, labels="gold", metric="spearman") == pytest.approx(expected, abs=1e-5)


def test_perplexity_needs_no_labels_and_skips_the_padding(tmp_path):
    random = np.random.default_rng(0)
    table = random.standard_normal((11, 11)).astype(np.float32)
    inputs = [tensor(name, ["n", "tokens"], TensorProto.INT64) for name in ("input_ids", "attention_mask")]
    nodes = [helper.make_node("Gather", ["table", "input_ids"], ["logits"])]
    model = save_model(
        tmp_path / "m.onnx", nodes, inputs, [tensor("logits", ["n", "tokens", 11])], {"table": table}
    )
    ids, mask = random.integers(0, 11, (50, 9)), np.arange(9) < random.integers(2, 10, (50, 1))
    surprise = -special.log_softmax(table, 1)[ids[:, :-1], ids[:, 1:]][mask[:, 1:]]
    data = saved(tmp_path / "d.npz", input_ids=ids, attention_mask=mask)
    assert value(model, data=data, metric="perplexity") == pytest.approx(np.exp(surprise.mean()))


def test_a_function_of_the_users_is_a_metric_with_its_own_name(base, quality, tmp_path):
    (tmp_path / "own.py").write_text(
        "def wrong(outputs, batch):\n    return outputs['logits'].argmax(1) != batch['label']\n"
    )
    own = {**quality, "metric": f"{tmp_path}/own.py:wrong", "better": "lower"}
    found = compare_quality(
        build(base, quality=own), build(classifier(tmp_path / "b.onnx", **PRUNED), quality=own)
    )
    assert (found.metric, found.verdict) == ("wrong", "worse")
    assert found.old == pytest.approx(1 - ACCURACY)
    assert found.lost > found.gained


def test_every_format_gives_the_same_figure(base, tmp_path, capsys):
    np.savez_compressed(
        tmp_path / "packed.npz", x=np.asfortranarray(X).astype(">f8"), label=LABEL[:, None] * 1.0
    )
    table = pd.DataFrame({"x": X.tolist(), "label": LABEL, "note": "spare"})
    duckdb.from_df(table).write_parquet(str(tmp_path / "data [1].parquet"))
    (tmp_path / "neighbour.py").write_text("STEP = 300")
    (tmp_path / "make.py").write_text(
        "import numpy, neighbour\n"
        "def batches():\n"
        "    print('loading')\n"
        f"    data = numpy.load({saved(tmp_path / 'plain.npz', **DATA)!r})\n"
        "    for start in range(0, 2000, neighbour.STEP):\n"
        "        yield {name: data[name][start : start + neighbour.STEP].tolist() for name in data}\n"
    )
    for data in ("plain.npz", "packed.npz", "data [1].parquet", "make.py:batches"):
        assert value(base, data=str(tmp_path / data), labels="label") == ACCURACY, data
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("batch", [1, 7])
def test_a_model_with_a_fixed_batch_takes_any_number_of_examples(tmp_path, quality, batch):
    assert value(classifier(tmp_path / "m.onnx", batch=batch), **quality) == ACCURACY


def test_the_verdict_names_the_examples_and_the_class_that_fell(base, quality, tmp_path):
    new = classifier(tmp_path / "new.onnx", **AGAINST_CLASS_3)
    found = compare_answers(build(base, quality=quality), build(new, quality=quality))
    was, now = SCORES.argmax(1) == LABEL, logits(X, **AGAINST_CLASS_3).argmax(1) == LABEL
    lost, gained, change = np.flatnonzero(was & ~now), np.flatnonzero(now & ~was), found.quality
    assert (change.verdict, found.worse) == ("worse", True)
    assert (change.lost, change.gained, change.new) == (len(lost), len(gained), now.mean())
    assert (change.lost_rows, change.gained_rows) == (lost[:100].tolist(), gained.tolist())
    assert change.p_value == pytest.approx(stats.binomtest(len(lost), len(lost) + len(gained)).pvalue)
    assert change.low < change.new - change.old < change.high < 0
    assert (change.worst_class.label, change.worst_class.new) == ("3", now[LABEL == 3].mean())


def test_with_labels_quality_decides(base, quality, tmp_path):
    damaged = build(classifier(tmp_path / "damaged.onnx", **PRUNED), quality=quality)
    found = compare_answers(damaged, build(base, quality=quality))
    assert (found.answers.verdict, found.quality.verdict, found.alarming) == ("changed", "better", False)


def test_few_examples_are_inconclusive_unless_no_bit_differs(base, tmp_path):
    quality = {"data": saved(tmp_path / "d.npz", **labelled(60)), "labels": "label"}
    old, new = build(base, quality=quality), classifier(tmp_path / "new.onnx", **nudged(1e-4))
    assert compare_quality(old, build(new, quality=quality)).verdict == "inconclusive"
    assert compare_quality(old, build(new, quality=quality | {"margin": 0.1})).verdict == "same"
    assert compare_quality(old, old).verdict == "same"


def test_an_unchanged_build_on_unchanged_data_runs_nothing(base, quality, monkeypatch):
    first, second = build(base, quality=quality), build(base, quality=quality, dims={"batch": 4})
    measure_quality(first)
    monkeypatch.setattr(Probe, "load", lambda *_, **__: pytest.fail("the model was loaded"))
    assert measure_quality(second).value == ACCURACY
    saved(quality["data"], x=X[:100], label=LABEL[:100])
    monkeypatch.undo()
    assert value(base, **quality) == (SCORES.argmax(1) == LABEL)[:100].mean()


def test_memory_does_not_grow_with_the_rows(tmp_path):
    nodes = [helper.make_node("Relu", ["x"], ["logits"])]
    model = save_model(
        tmp_path / "m.onnx", nodes, [tensor("x", ["n", 4000])], [tensor("logits", ["n", 4000])]
    )
    peaks = []
    for rows in (100, 100, 1000):
        data = saved(
            tmp_path / f"{len(peaks)}.npz",
            x=np.full((rows, 4000), len(peaks), "f"),
            label=np.zeros(rows, int),
        )
        ready = build(model, quality={"data": data, "labels": "label"})
        tracemalloc.start()
        compare_answers(ready, ready)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.5 * peaks[1]


def test_a_model_that_scores_nan_has_no_quality(tmp_path):
    model = classifier(tmp_path / "m.onnx", output="y", bias=np.full(5, np.nan))
    with pytest.raises(NotMeasured, match="NaN") as raised:
        value(model, data=saved(tmp_path / "d.npz", x=X, y=SCORES), labels="y")
    assert raised.value.status == "mismatch"
    assert value(model, data=saved(tmp_path / "e.npz", **DATA), labels="label") == 0


def refusal(model, **quality):
    prepared = build(model, quality=quality).prepared
    with pytest.raises(NotMeasured) as raised:
        check_data(prepared)
    assert raised.value.status == "invalid"
    return raised.value.reason


LAST_IS_5 = np.append(LABEL[:-1], 5)


@pytest.mark.parametrize(
    ("arrays", "keys", "words"),
    [
        ({"pixels": X, "label": LABEL}, {}, ['input "x"', "pixels"]),
        ({"x": X, "labels": LABEL}, {}, ['Did you mean "labels"']),
        ({"x": X, "label": LABEL[:-1]}, {}, ["unequal", "2,000", "1,999"]),
        ({"x": X.astype(str), "label": LABEL}, {}, ["float32", "string"]),
        ({"x": X.astype(np.uint8), "label": LABEL}, {}, ["uint8", "Scale"]),
        ({"x": X[:, :7], "label": LABEL}, {}, ["[batch, 8]", "[7]"]),
        ({"x": X[:0], "label": LABEL[:0]}, {}, ["no examples"]),
        ({"x": X, "label": LAST_IS_5}, {}, ["hold 5", "0 to 4"]),
        ({"x": X, "label": -LABEL}, {}, ["hold -4", "out of range"]),
        ({"x": X, "label": LABEL.astype(str)}, {}, ["text", "numbers"]),
        ({"x": X, "label": np.eye(5)[LABEL]}, {}, ["one-hot"]),
        ({"x": X, "label": LABEL.astype(object)}, {}, ["pickled", '"label"']),
        ({"x": X, "label": np.append(LABEL[:-1], np.nan)}, {}, ["NaN", "row 1999"]),
        ({"x": X, "label": LABEL + 0.5}, {"metric": "f1"}, ["fractions"]),
        (DATA, {"labels": None, "metric": "f1"}, ["needs labels"]),
        (DATA, {"output": "logit"}, ['Did you mean "logits"']),
    ],
)
def test_bad_data_is_refused_before_a_model_runs(base, tmp_path, arrays, keys, words):
    reason = refusal(base, **{"data": saved(tmp_path / "d.npz", **arrays), "labels": "label", **keys})
    assert all(word in reason for word in words), reason


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("def batches():\n    yield {'x': [[0.0] * 8]}\n    raise KeyError('id')", "KeyError at line 3"),
        ("import not_installed_anywhere", "Install it"),
        ("def batches(:", "SyntaxError"),
        ("def batch(): pass", 'Did you mean "batch"'),
        ("def batches(): raise SystemExit(0)", "SystemExit"),
        ("def batches(): return []", "no examples"),
        ("def batches(): yield [1], [2]", "dict of arrays"),
        ("def batches(): yield {'x': [[1], [1, 2]]}", "Pad"),
        ("def batches(): yield {'x': [[0] * 8]}; yield {'y': [1]}", "same names"),
    ],
)
def test_a_function_that_fails_is_named_with_its_cause(base, tmp_path, code, words):
    (tmp_path / "make.py").write_text(code)
    assert words in refusal(base, data=f"{tmp_path}/make.py:batches")


def test_a_file_that_holds_no_data_is_named(base, quality, tmp_path):
    whole = (tmp_path / "data.npz").read_bytes()
    for content, words in {
        whole[:5000]: "truncated",
        b"x,label\n": "neither",
        b"": "empty",
        b"PAR1 cut": "damaged",
    }.items():
        (tmp_path / "bad.npz").write_bytes(content)
        assert words in refusal(base, data=str(tmp_path / "bad.npz"))
    assert 'Did you mean "data.npz"' in refusal(base, data=str(tmp_path / "date.npz"))
    duckdb.sql("SELECT [1, 2, 3, 4, 5, 6, 7, NULL] AS x").write_parquet(str(tmp_path / "nulls.parquet"))
    assert "null" in refusal(base, data=str(tmp_path / "nulls.parquet"))


def test_labels_that_fit_neither_model_clear_nothing(base, tmp_path):
    quality = {"data": saved(tmp_path / "d.npz", x=X, label=(LABEL + 1) % 5), "labels": "label"}
    swapped = classifier(tmp_path / "new.onnx", w3=WEIGHTS["w3"][:, [1, 0, 2, 3, 4]])
    found = compare_answers(build(base, quality=quality), build(swapped, quality=quality))
    assert (found.quality.verdict, found.better, found.alarming) == ("better", False, True)
    assert "check the labels" in comparison_lines(found)[-1]


def test_a_rare_class_that_is_wiped_out_is_named_although_the_total_is_the_same(base, tmp_path):
    data = labelled(6000)
    picks = logits(data["x"]).argmax(1)
    rare = (picks == 3) & (data["label"] == 3)
    rows = np.flatnonzero((rare & (np.cumsum(rare) <= 15)) | ((picks != 3) & (data["label"] != 3)))
    quality = {"data": saved(tmp_path / "d.npz", **{k: v[rows] for k, v in data.items()}), "labels": "label"}
    never = classifier(tmp_path / "new.onnx", bias=np.array([0, 0, 0, -99, 0]))
    found = compare_answers(build(base, quality=quality), build(never, quality=quality))
    assert found.quality.verdict == "same"
    assert "class 3 fell most, from 1.00 to 0.00" in comparison_lines(found)[-1]


def test_compare_leads_with_worse_quality_whatever_the_race_says(base, quality, tmp_path):
    worse = classifier(tmp_path / "new.onnx", **AGAINST_CLASS_3)
    result = nightlap("compare", base, worse, "--data", quality["data"], "--labels", "label", "--budget", "1")
    assert result.code == 1
    assert result.out.startswith("worse: new's quality is worse than base's")
