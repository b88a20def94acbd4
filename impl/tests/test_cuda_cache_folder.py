"""Where compiled files are kept, whatever the environment of the test run says."""

import pytest

from refops.cuda import cache


@pytest.mark.parametrize("folder", ["chosen", "default"])
def test_a_build_is_made_once_in_the_chosen_folder_or_the_users(tmp_path, monkeypatch, folder):
    monkeypatch.setattr(cache, "user_cache_path", lambda name: tmp_path / "default")
    monkeypatch.setenv("REFOPS_CACHE_DIR", str(tmp_path / folder) if folder == "chosen" else "")
    built = []
    first, second = (cache.cached("label", [], [], built.append) for _ in range(2))
    assert built == [first] == [second]
    assert first.is_relative_to(tmp_path / folder)
