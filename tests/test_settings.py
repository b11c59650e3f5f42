import re
from pathlib import Path

from app.settings import Settings


def test_the_manual_lists_every_setting_with_its_default(monkeypatch):
    page = (Path(__file__).parents[1] / "docs" / "settings.md").read_text(encoding="utf-8")
    listed = dict(re.findall(r"^\| `(BERTH_\w+)` \| (?:unset|`(.*?)`) \|", page, re.MULTILINE))
    assert listed.keys() == {f"BERTH_{name.upper()}" for name in Settings.model_fields}
    defaults = Settings()
    for name, value in listed.items():
        monkeypatch.setenv(name, value)
    assert Settings() == defaults
