"""The manual's commands and examples run as they are written, and its links lead somewhere."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer

from labctl.benchfile import load_bench
from labctl.cli import build_app

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^```(sh|python|toml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?: {4})?(?:uv run )?labctl (.+)", re.MULTILINE)


def pages(having=None, slow=()):
    chosen = [
        pytest.param(page, marks=pytest.mark.slow if page.name in slow else ())
        for page in PAGES
        if not having or having.search(page.read_text(encoding="utf-8"))
    ]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.relative_to(ROOT).as_posix())


@pages(FENCE, slow=("python.md", "reports.md", "sweep.md", "tutorial.md"))
def test_examples_run(page, run_labctl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in FENCE.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            Path("example.py").write_text(code, encoding="utf-8")
            names = runpy.run_path("example.py", names)
        elif language == "sh":
            for command in COMMAND.findall(code):
                exit_code, _, messages = run_labctl(*shlex.split(command, comments=True))
                assert exit_code == 0, f"labctl {command}: {messages}"
        elif named := re.match(r"# (\S+\.toml)\n", code):
            Path(named[1]).write_text(code, encoding="utf-8")
            assert load_bench(named[1]).devices


@pages(COMMAND)
def test_commands_and_their_options_exist(page):
    commands = typer.main.get_command(build_app()).commands
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    for line in re.findall(r"^ {4}(?:uv run )?labctl ([a-z]+ .*)", text, re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        options = {option for parameter in commands[name].params for option in parameter.opts}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= options, line


@pages()
def test_links_lead_to_a_file_and_a_heading(page):
    for target, _, anchor in (
        link.partition("#")
        for link in re.findall(r"\]\((?!http)([^)\s]+)\)", page.read_text(encoding="utf-8"))
    ):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (
                anchor
            )
