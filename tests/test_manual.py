"""The demo, and every runnable example in the README and the docs."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from landlens.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# Fails on any network access, and on any import of an optional dependency.
AUDITED_MAIN_SCRIPT = """
import sys

def reject_network_access(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        sys.exit(f"network use: {event} {arguments}")

sys.addaudithook(reject_network_access)
from landlens.cli import main
try:
    main()
finally:
    assert not {"torch", "lightning", "timm", "distributed", "pyhdf", "xarray"} & set(sys.modules)
"""


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    directory = tmp_path_factory.mktemp("manual") / "演示 1"
    command = [sys.executable, "-c", AUDITED_MAIN_SCRIPT, "demo", "-o", directory]
    return directory, subprocess.run(command, capture_output=True, text=True, check=False)


def test_demo_runs_offline_without_optional_dependencies(demo):
    directory, process = demo
    assert (process.returncode, process.stderr) == (0, "")
    for job in ("change", "classify", "fuse", "measure"):
        assert f"landlens {job}, on a simulated scene" in process.stdout
        assert str(directory / job / "report.html") in process.stdout
        assert "simulated" in (directory / job / "report.html").read_text(encoding="utf-8")
    assert float(re.search(r"^F1\D+([\d.]+)", process.stdout, re.M)[1]) > 0.75


def find_examples(page):
    """Return (language, code) pairs. `console` blocks need other files or too much time."""
    return re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", list(filter(find_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, demo, tmp_path, monkeypatch):
    for job_directory in demo[0].iterdir():
        (tmp_path / job_directory.name).symlink_to(job_directory)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": __name__}
    for language, code in find_examples(page):
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                assert words[0] == "landlens"
                outcome = CliRunner().invoke(app, words[1:], catch_exceptions=False)
                assert outcome.exit_code == 0, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_exist(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
