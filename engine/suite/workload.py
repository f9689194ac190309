"""A workload: a named model with its shapes, inputs and tolerance."""

from typing import Annotated, Any, Literal

from pydantic import Field

from .answers import AnswerLimits, Quality
from .settings import Table, Timing, Tolerance


class Recipe(Table):
    """How to make one input. What is left out is worked out from the model."""

    shape: list[Annotated[int, Field(ge=0)]] | None = None
    """The input's shape. It may stand alone or beside any other key."""
    fill: bool | int | float | str | None = None
    """One value for every element."""
    low: int | float | None = None
    """The lower end of the range that values are drawn from."""
    high: int | float | None = None
    """The upper end. Integers include it, and floats stop short of it."""
    distribution: Literal["normal", "uniform"] | None = None
    """How values are drawn. Normal values are clipped to `low` and `high`, if those are set."""
    mean: float | list[float] | None = None
    """The normal distribution's mean. For an image, what is subtracted from each channel (0)."""
    std: float | list[float] | None = None
    """The normal distribution's standard deviation. For an image, what each channel is divided by (1)."""
    values: list[Any] | None = None
    """The exact values, as nested lists. A flat list fills a fixed shape."""
    choices: list[bool | int | float | str] | None = Field(None, min_length=1)
    """A list that each element is drawn from."""
    file: str | None = None
    """A `.npy`, `.npz` or `.pb` file, or an image."""
    key: str | None = None
    """Which array of a `.npz` file. By default the one with the input's name, or the only one."""
    scale: float | None = None
    """What an image's pixels are multiplied by: by default 1/255 for a float input, and 1 for an integer
    one."""
    channels: Literal["rgb", "bgr"] | None = None
    """The order of an image's channels, by default `rgb`."""


class Expected(Tolerance):
    """One output's expected value, its tolerance, or both."""

    file: str | None = None
    """A `.npy`, `.npz` or `.pb` file that holds the expected value."""
    key: str | None = None
    """Which array of a `.npz` file. By default the one with the output's name, or the only one."""


class Range(Table):
    """A dim that is drawn anew for each call. Both ends are included."""

    low: int = Field(ge=0)
    """The smallest size. Required."""
    high: int = Field(ge=0)
    """The largest size. Required."""
    step: int = Field(1, ge=1)
    """The distance between sizes. Steps from `low` must land on `high`."""

    def __str__(self) -> str:
        return f"{self.low}..{self.high}" + f"/{self.step}" * (self.step > 1)


class Workload(Table):
    """One point of a sweep, with its full name and absolute paths."""

    name: str = Field(min_length=1)
    """The workload's name in results. Required."""
    was: str | None = None
    """The workload's former name, so that its history survives a rename."""
    model: str | None = None
    """A file, a test folder, an archive, a URL or `hf://owner/repo/file`. See docs/models.md."""
    sha256: str | None = Field(None, pattern=r"^[0-9a-fA-F]{64}$")
    """The checksum that the model, or its archive, must have."""
    generate: str | None = None
    """The name of a generator, in place of `model`. See docs/generators.md."""
    params: dict[str, Any] = {}
    """The generator's parameters."""
    dims: dict[str, Annotated[int, Field(ge=0)]] = {}
    """The size of each symbolic dimension, or a range such as `{ low = 8, high = 128 }`. See
    docs/inputs.md#dimensions."""
    ranges: dict[str, Range] = {}
    """Those of `dims` that were given as ranges. There they stand at their high ends."""
    spare_dims: list[str] = []
    """Those of `dims` that `--dim` gave to several workloads at once; this model may lack them."""
    inputs: dict[str, Recipe] = {}
    """A recipe for each input that you don't want guessed, by name. See docs/inputs.md#recipes."""
    outputs: dict[str, Expected] = {}
    """An expected value or a tolerance for an output, by name. See docs/validation.md#setting-your-own."""
    tolerance: Tolerance = Tolerance()
    """The tolerance of all outputs. By default it is fitted to the model."""
    seed: int = Field(0, ge=0)
    """The seed of random inputs and of a generated model's weights."""
    data_set: int = Field(0, ge=0)
    """Which data set of a test folder is timed. All of them are validated."""
    chunk_rows: int | None = Field(None, ge=1)
    """Feed the first axis this many rows at a time. See docs/measuring.md#chunks."""
    scenarios: dict[str, Any] = {}
    """The keys that scenarios add, such as `callers`, with their values as they were typed."""
    threshold: float | None = Field(None, gt=0, lt=1)
    """The smallest change worth a finding, as a fraction. It replaces both limits of `[detection]`."""
    budget_ms: float | None = Field(None, gt=0)
    """A median latency above this opens an `over_budget` finding."""
    answers: AnswerLimits = AnswerLimits()
    """How far a new build's answers may move, or `false` not to compare them. See
    docs/answers.md#how-answers-are-judged."""
    quality: Quality | None = None
    """Your examples, with their labels and a metric. See docs/answers.md#your-data."""
    timing: Timing = Timing()
    """Any keys of `[timing]`, for this workload alone.

    Once loaded: the suite's `[timing]`, overlaid with the workload's own and the command line's.
    """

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
