"""onnxruntime with a fault planted by a target's options. The probe imports this file too."""

import os
import time
from dataclasses import replace

from nightlap.probe.adapter import Adapter
from nightlap.probe.runtime import Runtime

PLANTED = Runtime(name="planted", package="onnxruntime", module="onnxruntime", adapter=__name__)


def load(model, settings):
    from nightlap.probe.ort.adapter import load as load_session

    return Faulty(load_session(model, replace(settings, options={})), **settings.options)


class Faulty(Adapter):
    def __init__(self, real, call_ms=0, leak_kb=0, leak_calls=10**9, step_ms=0, stall_ms=0, new_shape_ms=0):
        """A `step_ms` below 0 makes each cached step fail."""
        self.real, self.calls, self.kept, self.seen = real, 0, [], set()
        self.call_ms, self.leak_kb, self.leak_calls = call_ms, leak_kb, leak_calls
        self.step_ms, self.stall_ms, self.new_shape_ms = step_ms, stall_ms, new_shape_ms

    def run(self, inputs):
        self.calls += 1
        shapes = tuple(value.shape for value in inputs.values())
        if self.leak_kb and self.calls <= self.leak_calls:
            self.kept.append(os.urandom(self.leak_kb * 1024))
        cached = any(name.startswith("past") and value.size for name, value in inputs.items())
        delay_ms = self.call_ms + self.step_ms * cached + self.stall_ms * (self.calls % 5 == 0)
        if delay_ms := delay_ms + self.new_shape_ms * (shapes not in self.seen):
            time.sleep(delay_ms / 1e3)
        self.seen.add(shapes)
        return self.real.run(inputs)
