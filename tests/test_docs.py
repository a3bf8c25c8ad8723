"""The docs' examples run, their links lead somewhere, and the reference is complete."""

import inspect
import re
import shlex
import subprocess
import sys

import make_reference
import pytest
from helpers import ROOT

import croupier

PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"(?ms)^```(python|console)\n(.*?)^```", page.read_text("utf-8"))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = "\n".join(code for language, code in blocks(page) if language == "python")
    if "__main__" in script:  # Its workers must be able to import it.
        (tmp_path / "script.py").write_text(script, "utf-8")
        subprocess.run([sys.executable, "script.py"], check=True)
    else:
        exec(script, {})
    for command in re.findall(r"(?m)^\$ (croupier .*)", page.read_text("utf-8")):
        subprocess.run([sys.executable, "-m", *shlex.split(command)], check=True, capture_output=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, heading in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if heading:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


NAMES = [name for names in make_reference.SECTIONS.values() for name in names.split()]


def test_the_reference_has_every_name_and_is_up_to_date():
    assert {name for name in NAMES if "." not in name} == set(croupier.__all__)
    assert make_reference.PAGE.read_text("utf-8") == make_reference.page(), "Run make docs."


@pytest.mark.parametrize("name", sorted(set(NAMES) - set(make_reference.INHERITING)))
def test_a_docstring_describes_each_argument_once(name):
    public = make_reference.public(name)
    described = [own for names in make_reference.described(public)[1] for own in names.split(", ")]
    assert sorted(described) == sorted(inspect.signature(public).parameters)
