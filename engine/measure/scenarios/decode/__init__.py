"""`decode`: a decoder's real loop, which feeds its cache of keys and values back for each token."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from time import monotonic
from typing import Any

import numpy as np
from pydantic import Field

from .....probe.values import read_values
from ....core.errors import NotMeasured
from ....core.records.metrics import Metric, Reading
from ....models.prepared import ModelFile, Prepared
from ....runtimes.probes import Probe
from ....suite.settings import Table
from ..scenario import Scenario
from .loop import cache_errors, generations

FIRST_TOKEN = Metric(name="first_token_ms", unit="ms", min_change=0.05, title="time to the first token")
"""The time from the prompt to the first token in `decode`, including the encoder if there is one."""
TOKEN = Metric(name="token_ms", unit="ms", title="time for each token")
"""The median time of each later token in `decode`."""
TOKEN_RATE = Metric(name="tokens_per_second", unit="tokens/s", better="higher", title="token rate")
"""All of the batch's tokens in `decode`, over the time from the prompt to the last token."""

_PROMPT, _TOKENS = 128, 32
_CACHE_ERRORS = {"float64": 1e-3, "float32": 1e-3, "float16": 0.03, "bfloat16": 0.1}
"""Relative L2. A right cache only reorders sums, which costs float32 about 1e-6."""
_QUANTISED_CACHE_ERROR = 0.05
_QUANTISED_NOISE_FACTOR = 3


class Lengths(Table):
    prompt: int | None = Field(None, ge=1, le=1_000_000)
    """The prompt's length in tokens. By default the timed call's, shortened to leave room for `tokens`."""
    tokens: int | None = Field(None, ge=2, le=100_000)
    """How many tokens to generate. By default 32, or half of the model's positions if that is fewer."""


class Decode(Scenario[Lengths]):
    Settings = Lengths
    metrics = (FIRST_TOKEN, TOKEN, TOKEN_RATE)

    @classmethod
    def suits(cls, prepared: Prepared) -> bool:
        # This imports onnx, which loading a suite needn't wait for.
        from .exports import times_a_prompt

        return times_a_prompt(prepared)

    def parts(self) -> Mapping[str, ModelFile]:
        from .exports import recognise

        return recognise(self.ready.prepared).parts

    def validate(self, probe: Probe) -> None:
        from .exports import logits_tolerance

        tolerance = logits_tolerance(self.ready)
        errors, noise = probe.call(cache_errors, **self.job, with_noise=tolerance.rel_l2 is not None)
        limit = _CACHE_ERRORS[tolerance.precision]
        if tolerance.rel_l2 is not None:
            # Dynamic quantisation takes its scale from all of a call's tokens, so no two lengths agree.
            fitted = max(_QUANTISED_CACHE_ERROR, _QUANTISED_NOISE_FACTOR * noise)
            limit = max(limit, fitted if tolerance.fitted else tolerance.rel_l2)
        for token, error in errors:
            if error > limit:
                cause = "the cache is wrong" if token > 1 else "a token sees those after it"
                raise NotMeasured(
                    "mismatch",
                    f"The logits for token {token} are {error:.2g} (relative L2) from those of a full pass, "
                    f"and the limit is {limit:.2g}. So {cause}: check the export's mask and positions.",
                )

    def measure(self, probe: Probe) -> Iterator[list[Reading]]:
        batch, began = len(self.job["prompt"]), None
        for times_ms in probe.iterate(generations, **self.job):
            began = began or monotonic()
            if not times_ms:
                yield []
                continue
            yield [
                Reading(metric=FIRST_TOKEN, value=times_ms[0]),
                *(Reading(metric=TOKEN, value=token_ms) for token_ms in times_ms[1:]),
                Reading(metric=TOKEN_RATE, value=batch * len(times_ms) * 1e3 / sum(times_ms)),
            ]
            # Processes differ more than their generations do, so a race's time goes to further pairs.
            if monotonic() - began >= self.seconds_each:
                return

    @cached_property
    def job(self) -> dict[str, Any]:
        """What the loop takes. The tokens are forced, since greedy runs of two builds part at a near tie."""
        from .exports import recognise

        export, asked = recognise(self.ready.prepared), self.settings
        tokens = asked.tokens or min(_TOKENS, max(2, (export.positions or 2 * _TOKENS) // 2))
        timed = read_values(self.ready.prepared.timed_inputs[0])[export.tokens_input]
        random, batch = np.random.default_rng(self.workload.seed), len(timed)

        def drawn(length: int) -> Any:
            return random.integers(export.vocabulary or timed.max() + 1, size=(batch, length)).tolist()

        if export.reads_text:
            source, prompt = drawn(asked.prompt or _PROMPT), [[export.start_token]] * batch
        else:
            usual = 1 if export.encoder else timed.shape[1] if timed.shape[1] > 1 else _PROMPT
            room = export.positions - tokens + 1 if export.positions else usual
            length = asked.prompt or max(1, min(usual, room))
            source, prompt = None, timed[:, :length].tolist() if length <= timed.shape[1] else drawn(length)
        if export.positions and (needed := len(prompt[0]) + tokens - 1) > export.positions:
            raise NotMeasured(
                "invalid",
                f"A prompt of {len(prompt[0]):,} and {tokens:,} tokens need {needed:,} positions, and the "
                f"model has {export.positions:,}. Lower decode.prompt or decode.tokens.",
            )
        return {"stages": export.stages, "source": source, "prompt": prompt, "forced": drawn(tokens - 1)}
