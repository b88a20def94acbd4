import shutil
import subprocess

import pytest

from provenance import ROOT


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_the_pages_workflow_passes_actionlint():
    workflows = list((ROOT / ".github/workflows").iterdir())
    done = subprocess.run(["actionlint", *workflows], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")
