"""The decoding loop. All of this runs in the probe."""

import gc
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict

import numpy as np

from .....probe.adapter import Refusal
from .....probe.scenarios import Model
from .....probe.values import Value

Role = Literal[
    "tokens", "mask", "positions", "token_types", "cache_position", "cache_branch", "logits_to_keep",
    "past", "encoded", "source", "source_mask", "features",
]  # fmt: skip
Tokens = list[list[int]]
"""A row for each sequence of the batch."""

_TURN_SECONDS = 0.02


class Feed(TypedDict):
    role: Role
    type: str
    shape: list[int]
    """For what doesn't follow from the tokens: an empty cache, or a sound's features."""


class Stage(TypedDict):
    """One model's part: the `encoder`, the `first` pass over the prompt, or each later `step`."""

    model: str | None
    """None for the one that is loaded."""
    feeds: dict[str, Feed]
    logits: str | None
    carried: dict[str, str]
    """By a later input's name, the output that it takes."""


class DecodeLoop:
    def __init__(self, model: Model, stages: Mapping[str, Stage], source: Tokens | None, batch: int) -> None:
        self._stages, self._batch = stages, batch
        self._adapters = {}
        for name, stage in stages.items():
            self._adapters[name] = model.load(Path(stage["model"])) if stage["model"] else model.adapter
            model.heartbeat()
        self._fixed = {
            (name, key): value
            for name, stage in stages.items()
            for key, feed in stage["feeds"].items()
            if (value := self._unchanging(feed, source)) is not None
        }

    def decode(self, prompt: Value) -> Generator[Value, Value, None]:
        """Yield the logits for the prompt, and then for each column of tokens that is sent."""
        carried: dict[str, Value] = {}
        if "encoder" in self._stages:
            self._run("encoder", prompt, 0, carried)
        tokens, past = (yield self._run("first", prompt, 0, carried)), prompt.shape[1]
        while True:
            tokens, past = (yield self._run("step", tokens, past, carried)), past + 1

    def _run(self, name: str, tokens: Value, past: int, carried: dict[str, Value]) -> Value:
        stage, inputs = self._stages[name], {}
        for key, feed in stage["feeds"].items():
            if key in carried:
                inputs[key] = carried[key]
            elif (name, key) in self._fixed:
                inputs[key] = self._fixed[name, key]
            else:
                inputs[key] = np.ascontiguousarray(_CHANGING[feed["role"]](tokens, past), feed["type"])
        read = [stage["logits"]] if stage["logits"] else []
        outputs = self._adapters[name].run_keeping(inputs, read, list(stage["carried"].values()))
        carried.update((key, outputs[output]) for key, output in stage["carried"].items())
        return outputs[read[0]] if read else None

    def _unchanging(self, feed: Feed, source: Tokens | None) -> Value:
        if feed["role"] == "source":
            return np.array(source, feed["type"])
        if feed["role"] == "source_mask":
            return np.ones(np.shape(source) if source else feed["shape"], feed["type"])
        if feed["role"] == "features":
            return np.random.default_rng(0).standard_normal(feed["shape"]).astype(feed["type"])
        if feed["role"] == "logits_to_keep":
            return np.ones(feed["shape"], feed["type"])
        return np.zeros(feed["shape"], feed["type"]) if feed["role"] == "past" else None


_CHANGING: dict[str, Callable[[Value, int], Value]] = {
    "tokens": lambda tokens, past: tokens,
    "mask": lambda tokens, past: np.ones((len(tokens), past + tokens.shape[1]), bool),
    "positions": lambda tokens, past: [range(past, past + tokens.shape[1])] * len(tokens),
    "token_types": lambda tokens, past: np.zeros_like(tokens),
    "cache_position": lambda tokens, past: range(past, past + tokens.shape[1]),
    "cache_branch": lambda tokens, past: [past > 0],
}


def generations(
    model: Model, stages: Mapping[str, Stage], source: Tokens | None, prompt: Tokens, forced: Tokens
) -> Iterator[list[float]]:
    """Generate for ever. Yield each token's milliseconds at the end of a generation, and [] to end a turn."""
    loop, start_tokens = DecodeLoop(model, stages, source, len(prompt)), np.array(prompt)
    columns = [None, *np.array(forced).T[:, :, None]]
    gc.disable()
    # The models that were only just loaded, and the branch that takes the cache, have never run.
    warming = loop.decode(start_tokens)
    for tokens in columns[:3]:
        warming.send(tokens)
    warming.close()
    yield []
    while True:
        steps, times_ms, turn_began = loop.decode(start_tokens), [], time.perf_counter()
        for tokens in columns:
            if time.perf_counter() - turn_began > _TURN_SECONDS:
                yield []
                turn_began = time.perf_counter()
            start = time.perf_counter()
            # A server would choose the token here, so the choice is timed, though it isn't used.
            _last(steps.send(tokens)).argmax(-1)
            times_ms.append((time.perf_counter() - start) * 1e3)
        steps.close()
        yield times_ms


def greedy(
    model: Model, stages: Mapping[str, Stage], source: Tokens | None, prompt: Tokens, tokens: int
) -> Any:
    """The tokens that the loop itself would choose, to hold against another implementation's."""
    steps, chosen = DecodeLoop(model, stages, source, len(prompt)).decode(np.array(prompt)), [None]
    for _ in range(tokens):
        chosen.append(_last(steps.send(chosen[-1])).argmax(-1)[:, None])
    return np.hstack(chosen[1:]).tolist()  # type: ignore[arg-type]


def cache_errors(
    model: Model,
    stages: Mapping[str, Stage],
    source: Tokens | None,
    prompt: Tokens,
    forced: Tokens,
    with_noise: bool,
) -> tuple[list[tuple[int, float]], float]:
    """By the token's number, how far its logits are from a full pass's. Then, how far two full passes are."""
    loop, whole, length = (
        DecodeLoop(model, stages, source, len(prompt)),
        np.hstack([prompt, forced]),
        len(prompt[0]),
    )

    def full_pass(tokens: int) -> Value:
        model.heartbeat()
        return next(loop.decode(whole[:, :tokens]))

    full = _explaining_length(full_pass, whole.shape[1], source)
    steps, stepped = loop.decode(whole[:, :length]), []
    for tokens in [None, *np.array(forced).T[:, :, None]]:
        stepped.append(_last(steps.send(tokens)).copy())
        model.heartbeat()
    last = len(stepped) - 1
    sampled = sorted({0, 1, last // 2, last})
    if full.ndim == 3 and full.shape[1] == whole.shape[1]:
        expected = {step: full[:, length - 1 + step] for step in range(last + 1)}
    else:
        # This export gives the last position's logits only.
        expected = {step: _last(full_pass(length + step)) for step in sampled}
    errors = [(step + 1, _distance(stepped[step], logits)) for step, logits in expected.items()]
    noise = [_distance(_last(full_pass(length + step)), expected[step]) for step in sampled if with_noise]
    return errors, max(noise, default=0.0)


def _explaining_length(full_pass: Callable[[int], Value], length: int, source: Tokens | None) -> Value:
    """The full pass. If it fails and a shorter one doesn't, the model has run out of positions."""
    try:
        return full_pass(length)
    except Refusal:
        raise
    except Exception as error:
        runs, fails = 0, length
        while fails - runs > 1:
            try:
                full_pass(middle := (runs + fails) // 2)
                runs = middle
            except Exception:
                fails = middle
        if runs:
            problem = (
                f"The prompt and the tokens need {length:,} positions, and the model runs only {runs:,}."
            )
            raise Refusal("invalid", f"{problem} Lower decode.prompt or decode.tokens.") from error
        doubt = f" The encoder may have fewer than {len(source[0]):,} positions." if source else ""
        raise Refusal("invalid", f"The model can't start from an empty cache.{doubt} {error}") from error


def _last(logits: Value) -> Value:
    return logits[:, -1] if logits.ndim == 3 else logits


def _distance(found: Value, expected: Value) -> float:
    """Relative L2, less each row's mean: that changes no probability, and can be most of a logit's size."""
    usable = np.isfinite(expected)
    if not (usable.any() and np.isfinite(found[usable]).all()):
        return float("inf")
    found, expected = (np.where(usable, each, 0).astype(float) for each in (found, expected))
    found, expected = (each - each.mean(-1, keepdims=True) for each in (found, expected))
    return float(np.linalg.norm(found - expected) / (np.linalg.norm(expected) or 1))
