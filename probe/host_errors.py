"""What a runtime's errors say of this machine. They never mean that the runtime lacks a feature."""

from __future__ import annotations

import re

from .adapter import Refusal

_LOCALE = re.compile(r"Failed to construct locale with name:\s*([^:\s]+)")
_LIBRARY = re.compile(r"(\S+): cannot open shared object file")
_EXHAUSTED = {
    r"bad_alloc|[Ff]ailed to allocate|Insufficient memory|Cannot allocate memory|[Oo]ut of memory": (
        "The process ran out of memory. Use smaller dims, or give it more memory."
    ),
    r"pthread_create failed|Resource temporarily unavailable": (
        "The process couldn't start a thread. Use fewer threads, or raise the limit (ulimit -u)."
    ),
    r"Too many open files": "The process has too many files open. Raise the limit (ulimit -n).",
    r"No space left on device": "The disk is full. Free some space.",
}


def host_refusal(message: str) -> Refusal | None:
    if locale := _LOCALE.search(message):
        language, _, encoding = locale[1].partition(".")
        return Refusal(
            "unavailable",
            f"The model's StringNormalizer needs the locale {locale[1]}, which this machine lacks. On Debian "
            f"or Ubuntu, run  apt-get install locales && localedef -i {language} -f {encoding or 'UTF-8'} "
            f'{locale[1]}  as root, or export the model with  locale = "C".',
        )
    if library := _LIBRARY.search(message):
        return Refusal(
            "unavailable", f"The library {library[1]} is missing. Install it, or add it to LD_LIBRARY_PATH."
        )
    reasons = (reason for pattern, reason in _EXHAUSTED.items() if re.search(pattern, message))
    return next((Refusal("crashed", reason) for reason in reasons), None)
