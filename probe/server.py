"""The probe's end of the pipe: a line of JSON in, a line of JSON out, and any arrays after it."""

from __future__ import annotations

import json
import socket
from io import BufferedIOBase
from typing import Any

from .adapter import Refusal
from .device_errors import device_refusal
from .host_errors import host_refusal
from .scenarios import whereabouts
from .values import dump_values
from .worker import Worker


def serve(channel: int) -> None:
    with socket.socket(fileno=channel).makefile("rwb") as stream:
        worker = Worker(heartbeat=lambda: _send(stream, {"working": True}))
        device = "cpu"
        for request in map(json.loads, stream):
            device = request["settings"]["device"] if request["method"] == "load" else device
            _answer(stream, worker, request, on_device=device != "cpu")


def _answer(stream: BufferedIOBase, worker: Worker, request: dict[str, Any], on_device: bool) -> None:
    method = request.pop("method")
    try:
        result = getattr(worker, method)(**request)
    except Refusal as refusal:
        _send(stream, {"status": refusal.status, "reason": str(refusal)})
    except MemoryError:
        _send(stream, {"status": "crashed", "reason": "The process ran out of memory."})
    except Exception as error:
        # Each runtime has error classes of its own, and they change between releases.
        said = str(error) or type(error).__name__
        meant = (
            (device_refusal(said, loading=method == "load") if on_device else None)
            or host_refusal(said)
            or Refusal("unsupported", said + whereabouts(error))
        )
        _send(stream, {"status": meant.status, "reason": str(meant)})
    else:
        if method == "run":
            _send(stream, {"values": True})
            dump_values(stream, result)
            stream.flush()
        else:
            _send(stream, {"result": result})


def _send(stream: BufferedIOBase, reply: dict[str, Any]) -> None:
    stream.write(json.dumps(reply).encode() + b"\n")
    stream.flush()
