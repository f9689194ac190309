import re
import shlex
import tomllib
from pathlib import Path

import pytest

from nightlap.engine.suite import settings, target, workload
from nightlap.engine.suite.errors import INTERNAL_KEYS
from support.command import nightlap
from support.interface import commands
from support.models import dense

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def calls(page):
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("nightlap ")]


def test_the_readmes_commands_run_in_their_order(prefect_api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, layers in {"model.onnx": 2, "old.onnx": 64, "new.onnx": 2}.items():
        dense(tmp_path / name, layers)
    results = [nightlap(*arguments) for arguments in calls(ROOT / "README.md")]
    assert [(result.code, result.complaints) for result in results] == [(0, "")] * 7
    assert "dense" in results[-1].out
    assert (tmp_path / "report.html").exists()


def test_the_readmes_make_targets_exist():
    named = set(re.findall(r"^make (\w+)", "".join(blocks(ROOT / "README.md", "sh")), re.MULTILINE))
    assert (
        {"run", "test"} <= named <= set(re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    )


def test_every_command_and_flag_is_documented():
    page = (ROOT / "docs/commands.md").read_text()
    shared = (
        page[: page.index("| command |")] + page[page.index("## Measuring flags") : page.index("## Statuses")]
    )
    for name, flags in commands().items():
        row = re.search(rf"^\| `{name}( [A-Z[].*?)?` \|.*", page, re.MULTILINE)
        assert row, f"docs/commands.md has no row for {name}"
        assert set(flags) <= set(re.findall(r"--[\w-]+", row[0] + shared)), name


def test_every_key_of_a_suite_is_documented():
    text = (ROOT / "docs/suite.md").read_text()
    tables = [workload.Workload, target.Target, settings.Timing, settings.Detection, settings.Alerts]
    keys = {key for table in tables for key in table.model_fields} - INTERNAL_KEYS
    assert {key for key in keys if f"`{key}" not in text} == set()


def test_the_manual_uses_only_commands_and_flags_that_exist():
    known = commands()
    for page in PAGES:
        for words in calls(page):
            name = " ".join(words[:2]) if " ".join(words[:2]) in known else words[0]
            assert {w.partition("=")[0] for w in words if w.startswith("--")} <= set(known[name]), (
                page,
                words,
            )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere_and_its_toml_parses(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / path if path else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    assert all(map(tomllib.loads, blocks(page, "toml")))
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()
