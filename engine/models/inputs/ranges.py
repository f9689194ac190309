"""Inputs whose dims are ranges: a long seeded sequence of sizes to time, and a few of them to validate."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np

from ...core.errors import NotMeasured
from ...core.records.base import fingerprint
from ...suite.workload import Range
from ..prepared import DataSet, Prepared
from ..value_cache import digest, keep_values, recall, remember
from .making import GUESSES_REVISION, plans_at
from .plans import InputPlan
from .signature import size_bytes
from .trials import first_that_runs

MOST_SETS = 1024
"""So many that a runtime which compiles or caches for each shape keeps meeting new ones."""
FEWEST_SETS = 8
ROTATED_BYTES = 256 * 2**20
CHECKED_SETS = 5
"""Both ends, and three sizes inside."""

Sizes = tuple[tuple[str, int], ...]


def drawn_sizes(ranges: Mapping[str, Range], count: int, seed: int) -> list[Sizes]:
    """The high ends, the low ends, and then sizes of which every stretch covers the ranges evenly.

    Independent draws would give a process that makes 20 runs a median of its own luck. This is a Kronecker
    sequence, from a random start, with the square roots of primes for strides.
    """
    primes = (n for n in range(2, 10**6) if all(n % factor for factor in range(2, math.isqrt(n) + 1)))
    strides = np.sqrt(list(islice(primes, len(ranges))))
    shares = (np.random.default_rng(seed).random(len(ranges)) + np.outer(range(count - 2), strides)) % 1
    choices = [range(each.low, each.high + 1, each.step) for _, each in sorted(ranges.items())]
    rows = [
        [sizes[-1] for sizes in choices],
        [sizes[0] for sizes in choices],
        *(
            [sizes[int(share * len(sizes))] for sizes, share in zip(choices, row, strict=True)]
            for row in shares
        ),
    ]
    return [tuple(zip(sorted(ranges), row, strict=True)) for row in rows]


def with_ranges(prepared: Prepared) -> Prepared:
    """From a workload that was prepared at the high ends of its ranges."""
    workload, first = prepared.workload, prepared.data_sets[0]
    ranges = {name: each.model_dump() for name, each in workload.ranges.items()}
    key = ["ranges", prepared.model.sha256, prepared.inputs_sha256, ranges, workload.seed, GUESSES_REVISION]
    if cached := recall(key):
        files = cached[1]
    else:
        plan_at = _planner(prepared)
        high, *others = drawn_sizes(workload.ranges, CHECKED_SETS, workload.seed)
        for sizes in dict.fromkeys(others) if not prepared.model.oracle else ():
            _try(prepared, plan_at(sizes), sizes, high)
        largest_bytes = max(1, size_bytes(plan_at(high).inputs, plan_at(high).shapes))
        count = min(MOST_SETS, max(FEWEST_SETS, ROTATED_BYTES // largest_bytes))
        drawn = enumerate(drawn_sizes(workload.ranges, count, workload.seed))
        files = [keep_values(plan_at(sizes).values(workload.seed, number)) for number, sizes in drawn]
        remember(key, {}, files)
    checked = zip(drawn_sizes(workload.ranges, CHECKED_SETS, workload.seed), files, strict=False)
    data_sets = {
        file: DataSet(
            f"the inputs with {_spelt(sizes)}", file, first.expected if file == first.inputs else None
        )
        for sizes, file in checked
    }
    return replace(
        prepared,
        data_sets=tuple(data_sets.values()),
        timed_inputs=tuple(files),
        inputs_sha256=fingerprint([file.stem for file in files]),
        rows=None,
    )


def _planner(prepared: Prepared) -> Callable[[Sizes], InputPlan]:
    """At any size, the same guess as the one that ran at the high ends."""
    seed = prepared.workload.seed

    def guesses(sizes: Sizes) -> Iterator[InputPlan]:
        plans = plans_at(prepared.model, prepared.workload, dict(sizes))
        return (each for plan in plans for each in (plan, plan.with_positive_floats()))

    digests = (digest(plan.values(seed, 0)) for plan in guesses(()))
    ran = next((place for place, each in enumerate(digests) if each == prepared.timed_inputs[0].stem), 0)
    return cache(lambda sizes: next(islice(guesses(sizes), ran, None), None) or next(guesses(sizes)))


def _try(prepared: Prepared, plan: InputPlan, sizes: Sizes, high: Sizes) -> None:
    try:
        first_that_runs(iter([plan]), prepared.model, prepared.workload)
    except NotMeasured as error:
        raise NotMeasured(
            error.status,
            f"The model runs with {_spelt(high)}, but not with {_spelt(sizes)}. Its export may have fixed a "
            f"size, or the range may need a step. {error.reason}",
        ) from error


def _spelt(sizes: Sizes) -> str:
    return ", ".join(f"{name}={size}" for name, size in sizes)
