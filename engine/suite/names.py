"""The names of workloads and targets, and the patterns that pick among them."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import unquote, urlsplit

from ..core.records.base import fingerprint

_LONGEST_VALUE = 40
_SUFFIXES = re.compile(r"\.(onnx|zip|tgz|tar(\.\w+)?)$", re.IGNORECASE)
_HUB = re.compile(
    r"(hf://|https://huggingface\.co/)((models|datasets|spaces)/)?(?P<owner>[^/]+)/(?P<repo>[^/@]+)"
    r"((@|/resolve/)(refs/\w+/)?[^/]+)?/(?P<file>[^?]+).*"
)
# What exporters call their files and folders, whatever the model.
_COMMON = re.compile(r"model|encoder|decoder|embed_tokens|^(main|onnx|transformer|unet|vocoder)$")


def full_name(name: str, params: Mapping[str, Any]) -> str:
    """`name[key=value,...]`. Keys are sorted, so reordering a suite's lines doesn't split a series."""
    settings = ",".join(f"{key}={value}" for key, value in sorted(_flatten(params)))
    return f"{name}[{settings}]" if settings else name


def matches(pattern: str, name: str) -> bool:
    """`*` and `?` are the only wildcards. `rnn` and `rnn[cell=gru]` match `rnn[cell=gru,layers=4]`."""
    if _glob(pattern, name):
        return True
    (wanted_base, wanted), (base, settings) = split_name(pattern), split_name(name)
    return _glob(wanted_base, base) and all(any(_glob(w, setting) for setting in settings) for w in wanted)


def source_names(sources: Sequence[str]) -> list[str]:
    """A name for each of these distinct paths and URLs. A common name on the Hub gets its repository's."""
    names = short_names(sources)
    for index, (source, name) in enumerate(zip(sources, names, strict=True)):
        if (
            (hub := _HUB.fullmatch(source))
            and "/" not in name
            and name != hub["repo"]
            and _COMMON.search(name)
        ):
            names[index] = hub["repo"] if name in ("onnx", "main") else f"{hub['repo']}/{name}"
    return names if len(set(names)) == len(names) else short_names(sources)


def is_on_hub(source: str) -> bool:
    return _HUB.fullmatch(source) is not None


def name_in_home(source: str, name: str, measured: Mapping[str, str]) -> str:
    """The name for a Hub model's series, given each stored workload's latest source.

    A series keeps the short name that it began with, and a new one never joins another model's.
    """
    if not (hub := _HUB.fullmatch(source)):
        return name
    others = {workload: found for workload, stored in measured.items() if (found := _HUB.fullmatch(stored))}
    same = {
        w: other.group("owner", "repo", "file") == hub.group("owner", "repo", "file")
        for w, other in others.items()
    }
    if same.get(short := short_names([source])[0]) and not same.get(name):
        return short
    return name if same.get(name, True) else f"{hub['owner']}/{name}"


def short_names(sources: Sequence[str]) -> list[str]:
    """Each file's own name. Parent folders settle a clash."""
    parts = [_name_parts(source) for source in sources]
    depths = [1] * len(parts)
    while True:
        names = ["/".join(part[-depth:]) for part, depth in zip(parts, depths, strict=True)]
        counts = Counter(names)
        growing = [i for i, name in enumerate(names) if counts[name] > 1 and depths[i] < len(parts[i])]
        if not growing:
            return [
                name if counts[name] == 1 else source for name, source in zip(names, sources, strict=True)
            ]
        for i in growing:
            depths[i] += 1


def _name_parts(source: str) -> list[str]:
    if "://" not in source:
        parts = list(PurePosixPath(source).parts[1:])
    else:
        url = urlsplit(source)
        parts = [url.hostname or "", *filter(None, unquote(url.path).split("/"))]
        if url.scheme == "hf":
            # Nearly every repository calls its folder "onnx", which names nothing.
            parts = [part.partition("@")[0] for part in parts if part != "onnx"]
    if len(parts) > 1 and parts[-1] == "model.onnx":
        return parts[:-1]
    return [*parts[:-1], _SUFFIXES.sub("", parts[-1]) or parts[-1]] if parts else [source]


def _flatten(params: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in params.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            text = _spell(value)
            yield prefix + key, text if len(text) <= _LONGEST_VALUE else f"#{fingerprint(value)[:8]}"


def _spell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Mapping):
        return "(" + " ".join(f"{key}={item}" for key, item in sorted(_flatten(value))) + ")"
    if isinstance(value, list):
        if value and all(type(item) is int for item in value):
            return "x".join(map(str, value))
        return "(" + " ".join(map(_spell, value)) + ")"
    return str(value)


def split_name(name: str) -> tuple[str, list[str]]:
    base, bracket, settings = name.rpartition("[")
    if not bracket or not settings.endswith("]"):
        return name, []
    return base, [setting.strip() for setting in settings[:-1].split(",")]


def _glob(pattern: str, text: str) -> bool:
    return fnmatchcase(text, pattern.replace("[", "[[]"))
