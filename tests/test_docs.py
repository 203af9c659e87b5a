"""The manual's commands run, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys

import httpx
import pytest
import typer

from tests.processes import ROOT, environment, serving
from warptune.cli import app

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def prose(page):
    return BLOCK.sub("", page.read_text())


def links(page):
    return re.findall(r"\]\((?!\w+://)([^)]+)\)", re.sub(r"`[^`]*`", "", prose(page)))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_every_page():
    assert [page.name for page in PAGES[1:] if str(page.relative_to(ROOT)) not in links(PAGES[0])] == []


def test_the_synopsis_has_each_commands_options():
    synopsis = BLOCK.search((ROOT / "docs/commands.md").read_text())[2]
    shown = {line.split()[1]: set(re.findall(r"--[\w-]+", line)) for line in synopsis.splitlines()}
    common = {"--json", "--module", "--device"}
    for name, command in typer.main.get_command(app).commands.items():
        if not hasattr(command, "commands"):
            options = [item for item in command.params if item.param_type_name == "option"]
            flags = {(item.secondary_opts or item.opts)[0] for item in options if not item.hidden}
            assert shown[name] == flags - common, name


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path, monkeypatch):
    clone = tmp_path / "clone"
    shutil.copytree(ROOT / "examples", clone / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    for words in ("init", "add .", "-c user.name=a -c user.email=a@example.com commit --message examples"):
        subprocess.run(["git", *words.split()], cwd=clone, check=True, capture_output=True)

    def run(*words, codes=(0,)):
        done = subprocess.run(
            [sys.executable, *words], cwd=clone, env=environment(), capture_output=True, text=True
        )
        assert done.returncode in codes, done.stdout + done.stderr
        return done

    def shell(line):
        command, _, comment = line.partition("#")
        match shlex.split(command.replace("$PWD", os.fspath(clone))):
            case ["export", setting]:
                monkeypatch.setenv(*setting.split("=", 1))
            case ["warptune", "serve"]:
                with serving() as url:
                    assert "wave" in httpx.get(url).text
            case ["warptune", "check", *_] as words:
                run("-m", *words, codes=(0, 3))  # a busy machine is inconclusive
            case words:
                printed = run("-m", *words).stdout
                assert not comment or re.search(rf"match: +{comment.strip()}", printed), printed

    for language, code in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if language == "sh":
            for line in code.splitlines():
                shell(line)
        elif code not in (clone / "examples/chunked.py").read_text():
            done = run("-c", code)
            assert done.stdout == code.rpartition("# ")[2]
            assert "gave wrong results" in done.stderr
