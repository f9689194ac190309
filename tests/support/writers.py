"""Warehouse writers in child processes, which can be stopped at a chosen point."""

import multiprocessing
import os
import resource
import signal
import sys
import threading
from pathlib import Path

import nightlap
from nightlap.engine.core.bundles import write_bundle
from nightlap.engine.core.home import Home
from nightlap.warehouse.findings.detect import detect, store_findings
from nightlap.warehouse.findings.triage import decide
from nightlap.warehouse.ingest.append import append
from nightlap.warehouse.ingest.importers.options import ImportOptions
from nightlap.warehouse.storage.writer import writing
from nightlap.warehouse.updates import import_files
from support.command import nightlap as command
from support.warehouse import publish

_SOURCE = tuple(str(Path(nightlap.__file__).parent / folder) for folder in ("engine", "warehouse"))
INTERRUPTED = 130


def start(work, *arguments):
    # Forked from a server that has done the imports, each child starts in milliseconds.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [
            "nightlap.warehouse.updates",
            "nightlap.cli.rebuild",
        ]
    )
    child = context.Process(target=work, args=arguments, daemon=True)
    child.start()
    return child


def exit_code(child):
    child.join(300)
    child.kill()
    return child.exitcode


def write(root, bundles):
    home = Home.locate(root)
    for bundle in bundles:
        write_bundle(home, bundle)
    publish(home)


def import_file(root, path):
    import_files(Home.locate(root), [path], ImportOptions())


def detect_and_accept(root, now):
    home = Home.locate(root)
    with writing(home) as warehouse:
        append(warehouse)
        findings = detect(warehouse, now)
        decide(home, [findings[-1].id], "accepted", "known")
        store_findings(warehouse)


def lines_of(work):
    """The source lines that `work` runs, each once, in the order that it first reaches them."""
    seen = {}
    previous = sys.gettrace()
    _trace(lambda line: seen.setdefault(line))
    try:
        work()
    finally:
        sys.settrace(previous)
    return list(seen)


def until_line(line, number, work, *arguments):
    """Do the work, and send this process the signal as it reaches the line."""

    def reached(current):
        if current == line:
            sys.settrace(None)
            signal.raise_signal(number)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    _trace(reached)
    try:
        work(*arguments)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)


def write_for(root, bundles, seconds):
    """Be killed after a time, which unlike a line can fall inside one of DuckDB's own writes."""
    threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGKILL]).start()
    while True:
        write(root, bundles)


def with_room_for(most_bytes, work, *arguments):
    """No file may grow beyond this size, which fails a write just as a full disk does."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))
    try:
        work(*arguments)
    except OSError as error:
        sys.exit(error.errno)


def interrupted_query(root):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    command("sql", "SELECT 1", "--home", root)
    threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
    # It would take days, so only the interrupt can end it.
    sys.exit(command("sql", "SELECT sum(hash(range)) FROM range(200_000_000_000_000)", "--home", root).code)


def _trace(on_line):
    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(_SOURCE):
            return None
        if event == "line":
            on_line((frame.f_code.co_filename, frame.f_lineno))
        return trace

    sys.settrace(trace)
