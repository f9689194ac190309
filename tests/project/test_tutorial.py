"""The way into the manual: the tutorial runs as it is written, and quoted messages are the product's own."""

import ast
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from support.command import nightlap

ROOT = Path(__file__).parents[2]
TUTORIAL = ROOT / "docs/tutorial.md"
LAYERS = ("cli", "api", "deployments", "flows", "tasks", "warehouse", "engine", "probe")
# What an output says, apart from its figures, dates, ids and paths.
SUBSTANCE = (
    r"^(\S+) +(\S+) +(ok) +\d",
    r"checked +against (\S+),",
    r"^(new build \(\w+\)): (.+)",
    r"(Same answers|Answers changed):",
    r"(open|recovered) .*?(\S+) (?:is|was) [\d.]+x (slower|faster) on (\S+) .*: (\S+ [\d.]+ to [\d.]+)",
    r"Cause: (\w+)\.",
    r"Next: nightlap (\w+) \S+ (--only .* --bad \S+)",
    r"^The gate (passed|failed)",
    r"^([\d.]+) +(ok) +\d",
)
RACES_OF_ONE_BUILD = 3


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def exchanges(transcript):
    """Each command of a console block, with the output that the page gives for it."""
    return [part.partition("\n")[::2] for part in re.split(r"(?m)^\$ ", transcript)[1:]]


def substance(output):
    return {match.groups() for pattern in SUBSTANCE for match in re.finditer(pattern, output, re.MULTILINE)}


def follow(command, shown):
    """As the page says, a run whose race was undecided is repeated."""
    said = ""
    for _ in range(RACES_OF_ONE_BUILD):
        result = nightlap(*shlex.split(command)[1:])
        said += result.out
        if bool(result.code) == ("The gate failed" in shown):
            break
    assert substance(shown), f"Nothing that the page shows for `{command}` is checked."
    assert substance(shown) <= substance(said), said + result.err
    return result.code


@pytest.mark.slow
@pytest.mark.index
def test_the_tutorial_finds_and_fixes_a_real_regression(prefect_api, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    statuses = []
    for language, text in blocks(TUTORIAL):
        if language == "toml":
            Path("suite.toml").write_text(text)
        for command, shown in exchanges(text) if language == "console" else ():
            if command.startswith("nightlap "):
                statuses.append((command.split()[1], follow(command, shown)))
            else:
                subprocess.run(shlex.split(command), check=True)
    assert [code for name, code in statuses if name == "run"] == [0, 1, 0]
    assert {code for name, code in statuses if name != "run"} == {0}


@pytest.mark.quick
def test_the_readmes_finding_is_the_tutorials():
    (shown,) = [text for language, text in blocks(ROOT / "README.md") if language == "text"]
    assert len(substance(shown)) == 3
    assert substance(shown) <= substance(TUTORIAL.read_text())


@pytest.mark.quick
def test_the_messages_that_troubleshooting_quotes_are_in_the_product():
    trees = [ast.parse(file.read_text()) for layer in LAYERS for file in (ROOT / layer).rglob("*.py")]
    constants = (node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    texts = "\n".join(value for value in constants if isinstance(value, str))
    quoted = re.findall(r"(?m)^\| `([^`]+)` \|", (ROOT / "docs/troubleshooting.md").read_text())
    pieces = [piece.strip() for message in quoted for piece in message.split("…")]
    assert len(quoted) > 20
    assert [piece for piece in pieces if piece not in texts] == []
