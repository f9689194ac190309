import re
import runpy
import shlex
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from nightlap.engine.suite.answers import AnswerLimits
from nightlap.engine.suite.settings import Detection, Timing
from nightlap.engine.suite.target import Target
from nightlap.engine.suite.workload import Workload
from support.command import nightlap
from support.interface import commands
from support.models import dense

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def calls(page):
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("nightlap ")]


@pytest.mark.slow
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


@pytest.fixture(scope="module")
def tables():
    return SimpleNamespace(**runpy.run_path(str(ROOT / "docs/tables.py")))


@pytest.mark.quick
def test_the_generated_tables_are_up_to_date(tables):
    stale = [page.name for page in PAGES if tables.rewritten(page) != page.read_text()]
    assert stale == [], "Run `make docs`, and commit the pages that it rewrites."


@pytest.mark.quick
def test_every_table_of_keys_and_every_other_kind_is_in_the_manual(tables):
    asked = [match[2] for page in PAGES for match in tables.MARKED.finditer(page.read_text())]
    declared = {
        "keys " + ".".join([*path.relative_to(ROOT).with_suffix("").parts, name]).replace(".__init__", "")
        for layer in ("engine", "warehouse")
        for path in (ROOT / layer).rglob("*.py")
        for name in re.findall(r"^class (\w+)\(Table\)", path.read_text(), re.MULTILINE)
    }
    assert declared - set(asked) == set(), "Mark each in a page, as docs/tables.py says, and run `make docs`."
    assert {marker.split()[0] for marker in asked} == set(tables.TABLES)


@pytest.mark.quick
def test_a_key_with_no_description_is_refused(tables):
    with pytest.raises(tables.Undescribed, match=r"The key rest of .*ByColumn.*`make docs`"):
        tables.keys("engine.models.inputs.recipes.ByColumn")


@pytest.mark.quick
def test_a_flags_help_gives_the_default_of_the_key_that_it_overrides(tables):
    defaults = dict(Timing()) | dict(Workload(name="-")) | dict(Target(name="-"))
    given = re.findall(r"^\| `--([\w-]+)` .*\((\d+)\)\.", tables.flags("measuring"), re.MULTILINE)
    assert len(given) >= 5
    assert given == [(flag, f"{defaults[flag.replace('-', '_')]:g}") for flag, _ in given]
    assert f"({Detection().min_change:.0%})." in tables.flags("racing")
    limits = re.findall(r"^\| `--(flipped|cosine|rel-l2)` .*\(([\d.]+)\)\.", tables.commands(), re.MULTILINE)
    assert {flag.replace("-", "_"): float(value) for flag, value in limits} == AnswerLimits().model_dump(
        include={"flipped", "cosine", "rel_l2"}
    )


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


def test_every_page_can_be_reached_from_the_readme():
    reached = [PAGES[0]]
    for page in reached:
        for path in re.findall(r"\]\((?!https?:)([^)#]+\.md)", page.read_text()):
            if (linked := (page.parent / path).resolve()) not in reached:
                reached.append(linked)
    assert {page.resolve() for page in PAGES} <= {page.resolve() for page in reached}
