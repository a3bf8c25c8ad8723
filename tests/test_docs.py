"""The docs' examples run, their links lead somewhere, and the reference is complete."""

import inspect
import re
import shlex
import subprocess
import sys

import pytest
from helpers import ROOT

import croupier

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"(?ms)^```(python|console)\n(.*?)^```", page.read_text("utf-8"))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(code, names)
        for command in re.findall(r"(?m)^\$ (croupier .*)", code):
            subprocess.run([sys.executable, "-m", *shlex.split(command)], check=True, capture_output=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, heading in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize("name", croupier.__all__)
def test_the_reference_has_each_signature(name):
    public = getattr(croupier, name)
    signature = inspect.signature(public)
    bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
    assert f"`{name}{inspect.Signature(bare)}`" in (ROOT / "docs" / "api.md").read_text("utf-8")
    assert public.__doc__
