"""Expressions, and the rules and derived fields that use them."""

import random

import numpy as np
import pyarrow as pa
import pytest

from dataflows.core.errors import OddwatchError
from dataflows.core.expressions import Expression
from dataflows.decoding.columns import leniently
from tests.dataflows.test_privacy import KEY
from tests.labelled import COLUMN, FIELDS, labelled
from tests.replays import PAYMENT_FIELDS, as_messages, payments

COLUMNS = {
    "a": ["1", "2.5", "", "oops"],
    "b c": ["DE", "FR", "", "DE"],
    "t.u": ["2024-01-01T05:30:00Z", "2024-01-07T23:00:00-02:00", "", "0"],
}
NAN = float("nan")


def evaluated(text, kind):
    result = Expression(text, kind, {"twice": "2 * a", "loop": "1 + loop"})(
        lambda name, wanted: leniently(pa.array(COLUMNS[name]), wanted.replace("local", "time")), 4
    )
    return result.tolist()


@pytest.mark.parametrize(
    ("text", "kind", "expected"),
    [
        ("1 < a <= 2.5", "truth", [False, True, False, False]),
        ("a != 1", "truth", [False, True, False, False]),
        ("not a > 1", "truth", [True, False, True, True]),
        ('field("b c") != "DE" or missing(a)', "truth", [False, True, True, False]),
        ('field("b c") not in ["FR"]', "truth", [True, False, False, True]),
        ("a in [1, -3]", "number", [1, 0, 0, 0]),
        ("-twice ** 2 + 1 / (a - 1)", "number", [NAN, -25 + 1 / 1.5, NAN, NAN]),
        ("hour(t.u) + 100 * weekday(t.u)", "number", [105, 101, NAN, 400]),
        ('lookup(field("b c"), {"DE": 7})', "number", [7, NAN, NAN, 7]),
        ('"big" if twice > 3 else field("b c")', "text", ["DE", "big", "", "DE"]),
        ("floor(a)", "text", ["1", "2", "", ""]),
        ("a > 2", "text", ["false", "true", "false", "false"]),
        ("9 ** 9 ** 9 ** 9", "number", [NAN] * 4),
    ],
)
def test_values(text, kind, expected):
    assert evaluated(text, kind) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("__import__('os').system('true')", "cannot use"),
        ("open('x')", "has no function 'open'"),
        ("[x for x in a]", "cannot use"),
        ("a = 1", "is no expression"),
        ("a > 'x'", "uses text where a number"),
        ("a in [1, 'x']", "mixes numbers and text"),
        ("loop > 1", "uses itself"),
        ("(" * 500 + "a" + ")" * 500, "is no expression"),
        ("a" + " + a" * 5000, "deep"),
    ],
    ids=range(9),
)
def test_anything_else_is_refused(text, complaint):
    with pytest.raises(ValueError, match=complaint):
        evaluated(text, "truth")


def test_any_expression_is_refused_or_gives_a_whole_column():
    chance = random.Random(0)
    leaves = ["a", "field('b c')", "t.u", "twice", "2", "'DE'", "True"]
    forms = [
        "({} + {})",
        "({} == {})",
        "({} < {})",
        "({} and {})",
        "(not {})",
        "({} if {} else {})",
        "missing({})",
        "hour({})",
        "min({}, {})",
        "({} in [1, 2])",
        "({} in ['DE'])",
        "lookup({}, {{'DE': 'x'}})",
        "lookup({}, {{1: True}})",
    ]

    def grown(depth):
        if depth == 0 or chance.random() < 0.25:
            return chance.choice(leaves)
        return chance.choice(forms).format(*(grown(depth - 1) for _ in range(3)))

    accepted = 0
    for _ in range(2000):
        text, kind = grown(3), chance.choice(["truth", "number", "text"])
        try:
            Expression(text, kind, {"twice": "2 * a"})
        except ValueError:
            continue
        accepted += 1
        assert len(evaluated(text, kind)) == 4, text
    assert accepted > 500


@pytest.mark.parametrize("as_lines", [False, True])
def test_a_rule_alerts_from_the_first_event_on_fields_that_no_model_sees(replay, as_lines):
    table = payments(2000).assign(country=np.resize(["DE", "FR", "NL"], 2000), tip=0.5)
    rules = {"abroad": 'amount > 120 and country != "DE" and tip < 1'}
    source = as_messages(table) if as_lines else table
    results = replay(source, events=PAYMENT_FIELDS, rules=rules, alerts={"cooldown": "0"})
    wanted = table.query("amount > 120 and country != 'DE'")
    assert [alert["event_id"] for alert in results.of_kind("rule")] == wanted["id"].astype(
        str
    ).tolist()
    assert wanted.index[0] < 200
    first = results.of_kind("rule")[0]
    assert (first["rule"], [reason["value"] for reason in first["reasons"]]) == (
        "abroad",
        wanted.iloc[0][["amount", "country", "tip"]].tolist(),
    )
    assert results.scores.equals(replay(source, events=PAYMENT_FIELDS).scores)


def test_a_rule_on_the_flows_own_features_is_folded_like_any_alert(replay):
    table = payments(1000)
    table.loc[500:520, ["card", "time"]] = [7, table["time"][500]]
    results = replay(table, events=PAYMENT_FIELDS, rules={"burst": "card.burst > 5"})
    (alert,) = results.of_kind("rule")
    (repeats,) = (a for a in results.of_kind("repeats") if a["first_alert_id"] == alert["alert_id"])
    assert (repeats["entities"], repeats["folded"] >= 10) == ({"card": "7"}, True)


def matches(results, rule):
    return [int(alert["event_id"]) for alert in results.of_kind("rule") if alert["rule"] == rule]


def test_the_distance_and_the_hour_have_their_true_values(replay):
    table, rules = payments(3000), {"far": "distance > 25", "five": "hour == 5"}
    results = replay(table, events=PAYMENT_FIELDS, rules=rules, alerts={"cooldown": "0"})
    assert matches(results, "far") == results.scores.query("distance > 25").index.tolist()
    assert 10 < len(matches(results, "far")) < 300
    assert matches(results, "five") == table.query("time // 3600 % 24 == 5").index.tolist()


@pytest.mark.parametrize("categories", [[], ["tip"]])
def test_a_field_read_as_text_too_keeps_its_decimal_commas(replay, tmp_path, categories):
    (path := tmp_path / "tips.csv").write_text("amount;tip\n1;1.500\n1;\n1;2,5\n1;1.000,5\n")
    results = replay(
        path,
        events={"amount": "amount", "categories": categories},
        rules={"none": "missing(tip)", "large": "tip > 1000"},
    )
    assert (matches(results, "none"), matches(results, "large")) == ([1], [0, 3])


@pytest.mark.parametrize(
    ("field", "meant"),
    [
        ("card.brust", "card.burst"),
        ("distanse", "distance"),
        ("card.count", ""),
        ("amuont", "amount"),
    ],
)
def test_a_misspelt_feature_is_refused_unless_it_is_said_to_be_a_field(replay, field, meant):
    lines = as_messages(payments(50))
    with pytest.raises(OddwatchError, match=f"rules.odd uses '{field}'.*{meant}"):
        replay(lines, events=PAYMENT_FIELDS, rules={"odd": f"{field} > 5"})
    rules = {"odd": f"field('{field}') > 5", "rare": "tip > 5"}
    assert replay(lines, events=PAYMENT_FIELDS, rules=rules).summary["read"] == 50


def test_a_derived_field_scores_as_a_real_column_would(replay):
    table = labelled(3000).assign(items=np.arange(3000) % 5 + 1)
    events = FIELDS | {"numbers": ["each"], "categories": ["home"]}
    derived = {"each": "amount / items", "home": 'country == "DE"'}
    real = table.assign(each=table["amount"] / table["items"], home=table["country"] == "DE")
    expected = replay(real, events=events).scores
    assert replay(table, events=events, derived=derived).scores.equals(expected)
    assert replay(as_messages(table), events=events, derived=derived).scores.equals(expected)


@pytest.mark.parametrize(
    ("sections", "complaint"),
    [
        (
            {"privacy": {"barred": ["Country"]}},
            r"\[events\] cannot use 'country', which privacy.barred",
        ),
        (
            {"privacy": {"barred": ["sex"]}, "derived": {"y": "sex", "x": "y == 'f'"}},
            "cannot use 'sex'",
        ),
        (
            {"privacy": {"barred": ["age"]}, "rules": {"young": "age < 20"}},
            "rules.young cannot use 'age'",
        ),
        ({"labels": COLUMN, "derived": {"x": "fraud + 0"}}, "gives the label away"),
        (
            {"privacy": {"sensitive": ["card"], "key": KEY}, "derived": {"country": "card"}},
            "must be sensitive",
        ),
        ({"rules": {"known": "card.fraud_run > 0"}}, "needs labels"),
        ({"rules": {"typo": "amuont > 5"}}, "uses 'amuont'.*did you mean 'amount'"),
        ({"rules": {"half": "amount >"}}, "rules.half is no expression"),
    ],
)
def test_what_may_not_or_cannot_be_used_is_named(replay, sections, complaint):
    with pytest.raises(OddwatchError, match=complaint):
        replay(labelled(50), events=FIELDS, **sections)


def test_inference_leaves_barred_fields_out(replay):
    fields = replay(labelled(300), privacy={"barred": ["country"]}).summary["fields"]
    assert (fields["numbers"], fields["categories"]) == (["x"], [])
