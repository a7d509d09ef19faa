"""Exporting the models of one run, and starting another from them."""

import copy
import json
import random
from typing import get_args

import numpy as np
import pytest
from sklearn.metrics import average_precision_score

from dataflows.core.errors import OddwatchError
from dataflows.settings import Settings
from dataflows.state.model_codec import decode, encode
from dataflows.state.model_file import load_models
from detectors.classifiers.config import DecisionSettings, ModelConfig, ModelName
from detectors.training.examples import example_type
from detectors.training.online_model import OnlineModel
from oddwatch.commands.replay import replay as replay_command
from oddwatch.replay.request import ReplayRequest
from tests.labelled import COLUMN, FIELDS, labelled
from tests.replays import Replayer, Results, as_messages, gaussian


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    table = labelled(15_000)
    table.loc[14_000, "country"] = "Atlantis"
    results = Replayer(tmp_path_factory.mktemp("export"))(table, events=FIELDS, labels=COLUMN)
    return results.folder / "model.json"


def test_another_organisation_catches_fraud_from_its_first_event_without_labels(replay, exported):
    theirs = labelled(5000, seed=9).rename(columns={"card": "pan", "amount": "sum"})
    events = FIELDS | {"amount": "sum", "entities": ["pan", "merchant"]}
    results = replay(
        theirs, events=events, detector={"start_from": exported}, alerts={"rate": 0.02}
    )
    assert results.summary["warming_up"] == 0
    assert average_precision_score(theirs["fraud"], results.scores["score"]) > 0.6
    assert results.flagged[theirs["fraud"] == 1].mean() > 0.7
    assert results.flagged[theirs["fraud"] == 0].mean() < 0.04
    assert "the loaded one" in (results.folder / "report.html").read_text()


def test_a_loaded_model_keeps_the_rate_until_the_runs_own_replaces_it(replay):
    first = replay(gaussian(30_000), alerts={"rate": 0.01})
    sections = {"detector": {"start_from": first.folder / "model.json"}, "alerts": {"rate": 0.01}}
    second = replay(gaussian(30_000, seed=1), **sections)
    assert 0.006 < second.flagged[:5000].mean() < 0.016
    versions = [window["model_version"] for window in second.windows]
    assert versions[0] == versions[3] < versions[-1]
    in_pieces = replay(gaussian(30_000, seed=1), flow={"batch_size": 77}, **sections)
    assert in_pieces.alerts == second.alerts


def test_a_replay_can_start_from_the_model_in_its_own_folder(replay):
    folder = replay(gaussian(3000)).folder
    (config := folder / "config.toml").write_text('[detector]\nstart_from = "model.json"')
    for _ in range(2):
        replay_command(ReplayRequest(str(folder / "events.parquet"), folder, config, scores=True))
        assert Results(folder).summary["warming_up"] == 0
    with pytest.raises(OddwatchError, match="is the input and would be an output"):
        replay_command(ReplayRequest(str(folder / "scores.parquet"), folder))


def test_a_replay_warms_up_a_live_run_which_exports_in_turn(live, exported):
    live.configure(FIELDS, more={"detector": {"start_from": exported}})
    live.send(as_messages(labelled(100, seed=3)))
    live.start()
    live.await_read(100)
    assert live.metric("events_total", outcome="scored") == 100
    live.stop()
    again = json.loads((live.folder / "oddwatch-state" / "model.json").read_text())
    assert again["classifier"]["panel"] == json.loads(exported.read_text())["classifier"]["panel"]


def test_it_holds_no_rows_and_no_rare_value(exported):
    model, _ = load(exported)
    (countries,) = model.frequencies.values()
    assert len(countries.codes) == 5 + 1
    assert exported.stat().st_size < 200_000


@pytest.mark.parametrize("name", get_args(ModelName))
def test_every_classifier_scores_the_same_after_the_round_trip(name):
    examples = np.zeros(600, example_type(3))
    examples["features"] = np.random.default_rng(0).normal(size=(600, 3))
    examples["fraud"], examples["weight"] = examples["features"][:, 0] > 1, 1
    model = OnlineModel(
        ModelConfig(name=name, partitions=1), DecisionSettings(0.01, None, 0.2), np.zeros(3, bool)
    )
    model.offer(examples)
    while model.train_step():
        pass
    features, loaded = (
        examples["features"].T,
        decode(json.loads(json.dumps(encode(model.classifier)))),
    )
    assert np.array_equal(loaded.log_odds(features), model.classifier.log_odds(features))


def load(path, events=FIELDS):
    settings = Settings(events=events, detector={"start_from": path})
    return load_models(settings, settings.feature_schema(timed=True))


def test_other_fields_are_named(exported):
    with pytest.raises(
        OddwatchError, match=r'for events.numbers it has \["x"\], and this run \[\]'
    ):
        load(exported, FIELDS | {"numbers": []})


def places(plain):
    for key, value in plain.items() if isinstance(plain, dict) else enumerate(plain[:3]):
        yield plain, key
        if isinstance(value, dict | list):
            yield from places(value)


def test_a_damaged_file_is_refused_or_harmless(exported, tmp_path):
    chance, whole, refused = random.Random(0), json.loads(exported.read_text()), 0
    for _ in range(150):
        holder, key = chance.choice(list(places(damaged := copy.deepcopy(whole))))
        holder[key] = chance.choice([10**9, -1, None, "x", [], {"is": "eval"}, [10**9]])
        (path := tmp_path / "model.json").write_text(json.dumps(damaged))
        try:
            model, classifier = load(path)
        except OddwatchError:
            refused += 1
        else:
            assert model.distances(np.ones((len(model.missing), 9))).shape == (9,)
            features = np.tile(classifier.typical[:, None], 9)
            assert classifier.log_odds(features).shape == (9,)
    assert refused > 100
