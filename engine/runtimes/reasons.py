"""A runtime's error message, cut down to what a person needs."""

import re

from ..core.text import redact

MAX_LENGTH = 600

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_NOISE = re.compile(
    r"""
    \[ONNXRuntimeError\]\ :\ \d+\ :\ (?:\w+\ :\ )?
    | OpenCV\([\w.-]+\)\ \S*:-?\d+:\ error:\ (?:\(-?\d+:[^)]*\)\ )?
    | \d{4}-\d\d-\d\d\ [\d:.]+\ \[\w:onnxruntime:[^\]]*\]
    | in\ function\ '[^']+'
    | Load\ model\ from\ .+?\ failed:
    | ONNX\ Runtime\ only\ \*guarantees\*[^.]*\.
    | The\ operator\ schemas\ and\ or\ other\ functionality[^.]*\.
    | Exception\ from\ \S+:\d+:
    | /\S+\.(?:cc|h):\d+\ [^\n]{0,400}?\)(?:\ const)?\ \[with\ [^\]]*\]
    | ;\ GPU=-?\d+\ ;\ hostname=[^\n]*
    | /\S+\.(?:cc|cpp|h|hpp):\d+\ (?:[^()]{0,200}::\w+\((?:[^()]|\([^()]*\))*\)(?:\ const)?)?
    | ^>[ ]
    """,
    re.VERBOSE | re.MULTILINE,
)
_UNSUPPORTED = re.compile(
    r"not (yet |currently )?(be )?(supported|implemented)|unsupported|only support"
    r"|(does not|doesn't) support",
    re.IGNORECASE,
)


def says_unsupported(message: str) -> bool:
    """Whether a runtime tells of a limit of its own, which no other input would get round."""
    return _UNSUPPORTED.search(message) is not None


def one_line(message: str) -> str:
    """The message without its C++ locations, line breaks or credentials."""
    # Colours go first, or `redact` would leave a mark for each.
    plain = redact(_COLOUR.sub("", message[: 20 * MAX_LENGTH]))
    text = " ".join(_NOISE.sub("", plain).split())
    return text if len(text) <= MAX_LENGTH else text[: MAX_LENGTH - 3] + "..."
