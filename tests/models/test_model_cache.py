import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Barrier

import pytest

from nightlap.engine.models import model_cache
from nightlap.engine.models.model_cache import cached_entry, note_path


def fill(folder):
    (folder / "model.onnx").write_bytes(bytes(100))


def leave_unused(path, days):
    os.utime(path, (then := time.time() - days * 86_400, then))


def names(cache):
    return sorted(path.name for path in cache.glob("[!.]*"))


def test_an_interrupted_fill_leaves_nothing(cache):
    def interrupted(folder):
        fill(folder)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cached_entry("a", interrupted)
    assert names(cache) == []


def test_writers_of_one_entry_all_end_with_the_same_whole_one(cache):
    barrier = Barrier(8)

    def fill_together(folder):
        fill(folder)
        barrier.wait(60)

    with ThreadPoolExecutor(8) as pool:
        entries = set(pool.map(lambda _: cached_entry("a", fill_together), range(8)))
    assert entries == {cache / "a"}
    assert names(cache) == ["a"]


def test_what_is_long_unused_goes_and_use_renews_an_entry(cache):
    paths = [
        cached_entry("old", fill),
        cached_entry("renewed", fill),
        note_path("note"),
        cache / "draft-killed",
    ]
    paths[2].touch()
    paths[3].mkdir()
    for path in paths:
        leave_unused(path, 31)
    cached_entry("renewed", pytest.fail)
    cached_entry("new", fill)
    assert names(cache) == ["new", "renewed"]


def test_over_the_size_limit_the_oldest_go_but_never_last_nights(cache, monkeypatch):
    for name, days in {"a": 5, "b": 4, "c": 1}.items():
        leave_unused(cached_entry(name, fill), days)
    monkeypatch.setattr(model_cache, "MODELS", replace(model_cache.MODELS, keep_bytes=300))
    cached_entry("d", fill)
    assert names(cache) == ["b", "c", "d"]
    monkeypatch.setattr(model_cache, "MODELS", replace(model_cache.MODELS, keep_bytes=1))
    cached_entry("e", fill)
    assert names(cache) == ["c", "d", "e"]
