"""`bisect --by` a metric of quality, with real runs of the model."""

from pathlib import Path

import pytest

from nightlap.engine.core.home import Home
from nightlap.engine.diagnosis.bisect import bisect
from nightlap.engine.measure.races.compare import Terms
from support.classifiers import AGAINST_CLASS_3, WEIGHTS, build, classifier, labelled, logits, nudged, saved


class Versions:
    """A model for each point, which stands for a release."""

    over = "releases"

    def __init__(self, folder: Path, weights, quality):
        self.points = [f"1.{minor}" for minor in range(len(weights))]
        self._models = [classifier(folder / f"{n}.onnx", output="y", **w) for n, w in enumerate(weights)]
        self._quality = quality

    def build(self, point):
        return build(self._models[self.points.index(point)], quality=self._quality)


def search(folder, weights, by, **arrays):
    quality = {"data": saved(folder / "data.npz", **arrays), "labels": "label", "batch": 2000}
    return bisect(Versions(folder, weights, quality), Terms(Home(folder / "home")), by)


def test_the_point_that_lost_accuracy_is_found(tmp_path):
    found = search(tmp_path, [{}, nudged(0.003), AGAINST_CLASS_3, AGAINST_CLASS_3], "accuracy", **labelled())
    assert (found.change, found.last_good, found.first_bad) == ("worse", "1.1", "1.2")
    data = labelled()
    right = logits(data["x"], **AGAINST_CLASS_3).argmax(1) == data["label"]
    assert found.metric.new == pytest.approx(right.mean())


def test_a_small_error_that_doubled_and_came_back_is_found(tmp_path):
    x = labelled(200)["x"]
    weights = [{"w3": WEIGHTS["w3"] * scale} for scale in (1.001, 1.002, 1.001)]
    found = search(tmp_path, weights, "mean_error", x=x, label=logits(x))
    assert (found.change, found.first_bad, found.mended_in) == ("worse", "1.1", "1.2")


def test_an_undecided_search_asks_for_examples_and_not_for_time(tmp_path):
    found = search(tmp_path, [{}, AGAINST_CLASS_3], "accuracy", **labelled(20))
    assert found.note.endswith("Give more examples to tell more.")
