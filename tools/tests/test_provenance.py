import subprocess

import pytest

from provenance import is_stale, stamp


@pytest.fixture
def report(tmp_path):
    (tmp_path / "src/__pycache__").mkdir(parents=True)
    (tmp_path / "src/a.py").write_bytes(b"one\ntwo\n")
    return stamp(["src"], ["pytest", "not-installed"], tmp_path)


@pytest.mark.parametrize(
    ("name", "content", "stale"),
    [
        ("src/a.py", b"one\nthree\n", True),
        ("src/b.py", b"", True),
        ("src/a.py", b"one\r\ntwo\r\n", False),
        ("src/__pycache__/a.pyc", b"cache", False),
        ("other.py", b"", False),
    ],
)
def test_only_a_change_of_source_makes_a_report_stale(report, tmp_path, name, content, stale):
    (tmp_path / name).write_bytes(content)
    assert is_stale(report, tmp_path) == stale


@pytest.mark.parametrize(("old", "new"), [("src/a.py", "src/b.py"), ("src", "moved")])
def test_a_rename_makes_a_report_stale(report, tmp_path, old, new):
    (tmp_path / old).rename(tmp_path / new)
    assert is_stale(report, tmp_path)


def test_versions_are_those_installed(report):
    assert report["versions"]["pytest"] == pytest.__version__
    assert "not-installed" not in report["versions"]


def test_the_commit_is_marked_when_the_sources_differ_from_it(report, tmp_path):
    assert report["commit"] is None
    git = ["git", "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for words in ["init", "-q"], ["add", "src"], ["commit", "-qm", "a"]:
        subprocess.run([*git, *words], check=True)
    head = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)[:12]
    assert stamp(["src"], root=tmp_path)["commit"] == head
    (tmp_path / "src/a.py").write_text("edited")
    assert stamp(["src"], root=tmp_path)["commit"] == f"{head} with edits"
