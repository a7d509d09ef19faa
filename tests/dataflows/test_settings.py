import re
from pathlib import Path

import pytest

from dataflows.core.errors import OddwatchError
from dataflows.settings import Settings, load_settings


@pytest.fixture
def load(tmp_path):
    def load(text):
        (path := tmp_path / "config.toml").write_bytes(text.encode())
        return load_settings(path)

    return load


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("[alerts]\nrat = 0.1", "alerts.rat: unknown key; did you mean 'alerts.rate'"),
        ("[event]\nid = 'a'", "event: unknown key; did you mean 'events'"),
        ("rate = 0.1", "did you mean 'alerts.rate'"),
        ("_env_file = 'x'", "_env_file: unknown key"),
        ("[alerts]\nrate = 2", "alerts.rate: .*less than"),
        ("[alerts]\ncooldown = 60", "alerts.cooldown: must be a number with a unit"),
        ("[events]\nentities = 'card'", "events.entities: must be a list"),
        ("[events]\namount = 'a'\nnumbers = ['a']", "'a' twice"),
        ("[events]\nnumbers = ['y']\n[labels]\ncolumn = 'y'", "is the label"),
        ("[kafka]\ntopic = 'a'\nalerts_topic = 'a'", "would write to the topic it reads"),
        ("[classifier]\nmodel = 'forest'", "classifier.model: .*'adaptive_random_forest'"),
        ("[classifier]\nmodel = { tres = 5 }", "unknown option 'tres'; did you mean 'trees'"),
        ("[classifier]\nshadows = ['ensemble']", "give one a title"),
        ("[costs]\nmiss = 5", "needs both"),
        ("[costs]\nmiss = 'learned'\ninvestigation = 1", "needs labels.loss_field"),
        ("[events]\namount = 'a'\n[labels]\ntopic = 'b'", "events.id must be set"),
        ("[alerts", "not valid TOML"),
    ],
)
def test_mistakes_are_named(load, text, complaint):
    with pytest.raises(OddwatchError, match=complaint):
        load(text)


def test_the_environment_overrides_single_keys(load, monkeypatch):
    monkeypatch.setenv("ODDWATCH_ALERTS__RATE", "0.01")
    monkeypatch.setenv("ODDWATCH_EVENTS__ENTITIES", '["Card"]')
    settings = load("\ufeff[alerts]\r\nrate = 0.5\r\ncooldown = '90s'\r\n")
    assert (settings.alerts.rate, settings.alerts.cooldown) == (0.01, 90_000_000)
    assert settings.events.entities == ("Card",)


def test_paths_start_at_the_files_folder(load, tmp_path):
    settings = load("[alerts]\nfile = 'a.jsonl'")
    assert settings.alerts.file == tmp_path / "a.jsonl"
    assert settings.state.directory == tmp_path / "oddwatch-state"


def test_client_options_never_print(load):
    assert "hunter2" not in repr(load("[kafka.options]\n'sasl.password' = 'hunter2'"))
    with pytest.raises(OddwatchError) as raised:
        load("[kafka]\npassword = 'hunter2'")
    assert "hunter2" not in str(raised.value)


def test_the_manual_lists_exactly_the_keys_there_are():
    manual = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    sections = Settings.model_fields.items()
    keys = {
        f"{name}.{key}"
        for name, at in sections
        for key in getattr(at.annotation, "model_fields", ["NAME"])
    }
    assert set(re.findall(r"^\| `(\w+\.\w+)`", manual, re.MULTILINE)) == keys
