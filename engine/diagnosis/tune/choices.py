"""The ways to run a model, and the single changes that lead from one to the next."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ...core.errors import UserError
from ...core.plugins import registered
from ...core.records.tuning import Variant
from ...measure.machine import usable_cores
from ...suite.target import Target, runtime_spec
from ..snippets import flat_options
from .variants import LOSSY, Form

Part = Literal["model", "precision", "shapes", "runtime", "threads", "options"]
"""What the user can ask to keep as it is."""


@dataclass(frozen=True)
class Choice:
    form: Form
    runtime: str
    threads: int
    options: Mapping[str, Any]

    @classmethod
    def of(cls, target: Target) -> "Choice":
        return cls(Form(), target.runtime, target.threads, dict(flat_options(target.options)))

    @property
    def arithmetic(self) -> "Choice":
        """Without the threads and their spinning, which only share out the same sums."""
        return replace(self, threads=1, options={k: v for k, v in self.options.items() if "spin" not in k})

    @property
    def is_lossy(self) -> bool:
        return self.form.variant in LOSSY or "precision" in self.options


Move = tuple[str, Choice]
"""A candidate, with a name for its change that stays the same whichever choice leads."""


@dataclass
class Moves:
    """Each group's moves are worked out one by one, from the choice that leads at that moment."""

    start: Target
    variants: Sequence[Variant]
    can_fix: bool
    keep: Collection[Part]
    leader: Callable[[], Choice]
    float_nodes: dict[Variant, tuple[str, ...]] = field(default_factory=dict)
    """What each variant was found to need, to keep its answers."""

    def groups(self) -> list[Iterator[Move]]:
        """Those that usually gain most come first, in case the budget runs out."""
        own, others = self._models([self.start.runtime]), self._models(self._other_runtimes())
        return [own, self._threads(), others, self._shapes(), self._options()]

    def _models(self, runtimes: Iterable[str]) -> Iterator[Move]:
        """Each variant on each runtime, since what int8 gains depends on the runtime."""
        left_out = self.variants if "model" in self.keep else LOSSY if "precision" in self.keep else ()
        variants: list[Variant] = ["original", *(each for each in self.variants if each not in left_out)]
        for runtime in runtimes:
            for variant in variants:
                leader = self.leader()
                fixed = leader.form.fixed
                form = Form("simplified" if fixed and variant == "original" else variant, fixed)
                own = Choice.of(self.start).options if runtime == self.start.runtime else {}
                yield (
                    f"{variant} on {runtime}",
                    Choice(
                        replace(form, float_nodes=self.float_nodes.get(variant, ())),
                        runtime,
                        leader.threads,
                        leader.options if runtime == leader.runtime else own,
                    ),
                )

    def _other_runtimes(self) -> Iterator[str]:
        for name in () if "runtime" in self.keep else registered("runtime"):
            # A broken plug-in troubles only those who ask for it.
            with suppress(UserError):
                if (
                    name not in (self.start.runtime, "reference")
                    and self.start.device in runtime_spec(name).devices
                ):
                    yield name

    def _threads(self) -> Iterator[Move]:
        for count in self._thread_counts():
            yield f"{count} threads on {self.leader().runtime}", replace(self.leader(), threads=count)
        # A lone thread never waits for another, so spinning is tried on several.
        for change, choice in self._options(spinning=True):
            if (count := choice.threads if choice.threads > 1 else self._thread_counts()[-1]) > 1:
                yield change, replace(choice, threads=count)

    def _thread_counts(self) -> list[int]:
        if "threads" in self.keep or self.start.device != "cpu":
            return [self.start.threads]
        cores = usable_cores()
        return sorted({cores, *(2**power for power in range(cores.bit_length()))})

    def _shapes(self) -> Iterator[Move]:
        if self.can_fix and not {"model", "shapes"} & {*self.keep}:
            leader = self.leader()
            variant: Variant = "simplified" if leader.form.variant == "original" else leader.form.variant
            form = replace(leader.form, variant=variant, fixed=True)
            yield f"fixed {variant} on {leader.runtime}", replace(leader, form=form)

    def _options(self, spinning: bool = False) -> Iterator[Move]:
        tunable = {} if "options" in self.keep else runtime_spec(self.leader().runtime).tunable
        for key, values in tunable.items():
            if ("spin" in key) != spinning or (key == "precision" and key in self.keep):
                continue
            for value in values:
                if (leader := self.leader()).options.get(key, values[0]) != value:
                    rest = {name: own for name, own in leader.options.items() if name != key}
                    choice = replace(leader, options=rest if value == values[0] else rest | {key: value})
                    yield f"{key} {value} with {leader.form.variant} on {leader.runtime}", choice
