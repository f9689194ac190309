"""A workload: a named model with its shapes, inputs and tolerance."""

from typing import Annotated, Any, Literal

from pydantic import Field

from .answers import AnswerLimits, Quality
from .settings import Table, Timing, Tolerance


class Recipe(Table):
    """How to make one input. What is left out is worked out from the model."""

    shape: list[Annotated[int, Field(ge=0)]] | None = None
    fill: bool | int | float | str | None = None
    low: int | float | None = None
    high: int | float | None = None
    """Integers include `high`; floats stop short of it."""
    distribution: Literal["normal", "uniform"] | None = None
    mean: float | list[float] | None = None
    std: float | list[float] | None = None
    """With `mean`: the normal distribution's parameters, or how an image's channels are normalised."""
    values: list[Any] | None = None
    choices: list[bool | int | float | str] | None = Field(None, min_length=1)
    """Each element is drawn from these."""
    file: str | None = None
    """A `.npy`, `.npz` or `.pb` file, or an image."""
    key: str | None = None
    """Which array of a `.npz` file; by default the input's name."""
    scale: float | None = None
    channels: Literal["rgb", "bgr"] | None = None


class Expected(Tolerance):
    """One output's expected value, its tolerance, or both."""

    file: str | None = None
    key: str | None = None


class Range(Table):
    """A dim that is drawn anew for each call. Both ends are included."""

    low: int = Field(ge=0)
    high: int = Field(ge=0)
    step: int = Field(1, ge=1)

    def __str__(self) -> str:
        return f"{self.low}..{self.high}" + f"/{self.step}" * (self.step > 1)


class Workload(Table):
    """One point of a sweep, with its full name and absolute paths."""

    name: str = Field(min_length=1)
    was: str | None = None
    model: str | None = None
    """A file, a test folder, an archive, a URL or `hf://owner/repo/file`."""
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    generate: str | None = None
    params: dict[str, Any] = {}
    dims: dict[str, Annotated[int, Field(ge=0)]] = {}
    ranges: dict[str, Range] = {}
    """Those of `dims` that were given as ranges. There they stand at their high ends."""
    spare_dims: list[str] = []
    """Those of `dims` that `--dim` gave to several workloads at once; this model may lack them."""
    inputs: dict[str, Recipe] = {}
    outputs: dict[str, Expected] = {}
    tolerance: Tolerance = Tolerance()
    seed: int = Field(0, ge=0)
    data_set: int = Field(0, ge=0)
    chunk_rows: int | None = Field(None, ge=1)
    """Feed the first axis this many rows at a time; one run covers all of the rows."""
    scenarios: dict[str, Any] = {}
    """The keys that scenarios add, such as `callers`, with their values as they were typed."""
    threshold: float | None = Field(None, gt=0, lt=1)
    budget_ms: float | None = Field(None, gt=0)
    answers: AnswerLimits = AnswerLimits()
    quality: Quality | None = None
    timing: Timing = Timing()
    """The suite's `[timing]`, overlaid with the workload's own and the command line's."""

    @property
    def named_params(self) -> dict[str, Any]:
        """All that the name spells out in brackets."""
        feeding = self.model_dump(include={"chunk_rows"}, exclude_none=True)
        # A scenario's figures follow its settings, so other settings make another series.
        settings = {key: value for key, value in self.scenarios.items() if not isinstance(value, bool)}
        ranges = {name: str(each) for name, each in self.ranges.items()}
        return {**self.dims, **self.params, **ranges, **feeding, **_dotted(settings)}


def _dotted(settings: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{own}": item for own, item in value.items()}
        else:
            flat[key] = value
    return flat
