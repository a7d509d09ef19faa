"""What each dashboard shows."""

from grafana_foundation_sdk.builders.dashboard import Dashboard, TextBoxVariable

from detectors.collective.registry import WATCHERS
from grafana.panels import as_json, figure, graph, listing, page, yes_or_no

_RECENT_ALERTS = """
    select raised_at as "Raised", time as "Event time", severity as "Severity", kind as "Kind",
        (select string_agg(key || ' ' || value, ', ') from jsonb_each_text(entities)) as "Entities",
        message as "Message",
        (select string_agg(
            (reason->>'feature') || ' ' || round(100 * (reason->>'share')::numeric) || '%', ', '
        ) from jsonb_array_elements(reasons) as reason) as "Reasons",
        event_id as "Event", alert_id as "Alert"
    from oddwatch_alerts
    where $__timeFilter(raised_at) and (
        ${entity:sqlstring} = ''
        or exists (select from jsonb_each_text(entities) where value = ${entity:sqlstring})
    )
    order by raised_at desc, time desc limit 200
"""


def _rate(metric: str, by: str = "") -> str:
    return f"sum by ({by}) (rate(oddwatch_{metric}[$__rate_interval]))"


def _quantiles(metric: str, *shares: float) -> dict[str, str]:
    buckets = _rate(f"{metric}_bucket", "le")
    return {f"p{100 * share:g}": f"histogram_quantile({share}, {buckets})" for share in shares}


def _alerts() -> Dashboard:
    scored = _rate('events_total{outcome="scored"}')
    collective = f'oddwatch_alerts_total{{kind=~"case|{"|".join(WATCHERS)}"}}'
    widths = {"Raised": 160, "Event time": 160, "Severity": 80, "Kind": 80, "Message": 560}
    panels = [
        figure(
            "Alerts",
            "Alerts of every kind in this period.",
            "locale",
            "round(sum(increase(oddwatch_alerts_total[$__range])))",
        ),
        figure(
            "Critical",
            "Those of the highest severity.",
            "locale",
            'round(sum(increase(oddwatch_alerts_total{severity="critical"}[$__range])))',
        ),
        figure(
            "Flagged",
            "The share of recent events that were flagged, fraud included.",
            "percentunit",
            "max(oddwatch_observed_alert_ratio)",
        ),
        figure(
            "Contaminated windows",
            "Windows in this period with more outliers than chance explains.",
            "locale",
            'round(sum(increase(oddwatch_windows_total{condition="contaminated"}[$__range])))',
        ),
        listing(
            "Recent alerts",
            "The latest 200, with each reason's share. Type an entity above to see only its own.",
            _RECENT_ALERTS,
            widths,
        ),
        graph(
            "Real against nominal rate",
            "The nominal rate is for normal events. Fraud comes on top, and costs override it.",
            "percentunit",
            {
                "flagged": f"{_rate('flagged_events_total')} / {scored}",
                "nominal": "max(oddwatch_nominal_alert_ratio)",
            },
        ),
        graph(
            "Alerts by kind",
            "After mutes, the cooldown and the budget.",
            "cpm",
            {"{{kind}}": f"60 * {_rate('alerts_total', 'kind')}"},
        ),
        graph(
            "Cases and patterns",
            "Alerts about many events: linked flags, digits, totals, silences and extremes.",
            "short",
            {"{{kind}}": f"round(sum by (kind) (increase({collective}[$__rate_interval])))"},
        ).span(24),
        graph(
            "Leading reasons",
            "Alerts about events, by the feature with the largest share.",
            "cpm",
            {"{{feature}}": f"60 * {_rate('alert_reasons_total', 'feature')} > 0"},
        ),
        graph(
            "Flags that raised no alert",
            "Muted, folded by the cooldown, or withheld by the budget.",
            "cpm",
            {
                fate: f"60 * {_rate(f'{fate}_alerts_total')}"
                for fate in ("muted", "folded", "withheld")
            },
        ),
    ]
    return page("Alerts", panels).with_variable(
        TextBoxVariable("entity").label("Entity").default_value("")
    )


def _models() -> Dashboard:
    main = '{role="main"}'
    panels = [
        figure(
            "Model age",
            "Time since the robust model was last fitted.",
            "s",
            "time() - max(oddwatch_model_fit_timestamp_seconds)",
        ),
        figure("Fits", "How often it has been fitted.", "locale", "max(oddwatch_model_version)"),
        figure(
            "Warm-up",
            "Events until scoring starts.",
            "locale",
            "max(oddwatch_warm_up_remaining_events)",
        ),
        yes_or_no(
            "Classifier proved",
            "Until it has proved itself on labels, the distance decides.",
            f"min(oddwatch_classifier_proved{main})",
        ),
        graph(
            "Distances and cutoffs",
            "Squared distances. Only a contaminated window has an adaptive cutoff.",
            "none",
            _quantiles("distance", 0.5, 0.975, 0.999)
            | {
                "fixed cutoff": "max(oddwatch_fixed_cutoff)",
                "adaptive cutoff": "min(oddwatch_adaptive_cutoff)",
            },
        ),
        graph(
            "Excess of outliers",
            "The last window's share of events beyond what chi-square expects.",
            "percentunit",
            {"excess": "max(oddwatch_window_excess_ratio)"},
        ),
        graph(
            "Windows",
            "The model learns only from clean ones, until a change has lasted.",
            "cpm",
            {"{{condition}}": f"60 * {_rate('windows_total', 'condition')}"},
        ),
        graph(
            "Events since the last fit",
            "It passes the usual age while windows are kept from the model.",
            "short",
            {
                "age": "max(oddwatch_model_age_events)",
                "usual age at a fit": "max(oddwatch_model_refit_events)",
            },
        ),
        graph(
            "Average precision",
            "On the latest labels, each scored before the model learned from it.",
            "percentunit",
            {"{{model}} ({{role}})": "oddwatch_classifier_average_precision_ratio"},
        ),
        graph(
            "Decisions of the main classifier",
            "On the latest labels. Without costs, the savings are the recall.",
            "percentunit",
            {
                name: f"max(oddwatch_classifier_{name}_ratio{main})"
                for name in ("precision", "recall", "savings")
            },
        ),
        graph(
            "Labels",
            "By what became of them.",
            "cps",
            {"{{outcome}}": _rate("labels_total", "outcome")},
        ),
        graph(
            "Input drift",
            "The largest move of an input, in standard deviations. At 2 the model is rebuilt.",
            "none",
            {"{{model}}": "oddwatch_classifier_input_drift"},
        ),
    ]
    return page("Models", panels)


def _pipeline() -> Dashboard:
    ours = '{job="oddwatch"}'
    panels = [
        yes_or_no(
            "Ready",
            "Whether events are being read and scored.",
            f"min(oddwatch_ready) or min(up{ours})",
        ),
        yes_or_no("Kafka", "Whether the input topic can be read.", "min(oddwatch_kafka_up)"),
        figure(
            "Snapshot age",
            "After a crash, this much is read again.",
            "s",
            "time() - min(oddwatch_snapshot_timestamp_seconds)",
        ),
        figure("State", "Its size on disk.", "bytes", "sum(oddwatch_state_bytes)"),
        graph(
            "Events",
            "Records read, by what became of them. The last three are scored too.",
            "cps",
            {
                "{{outcome}}": _rate("events_total", "outcome"),
                "late": _rate("late_events_total"),
                "from the future": _rate("future_events_total"),
                "reused id": _rate("reused_ids_total"),
            },
        ),
        graph(
            "Lag",
            "Messages in the topic that are not yet read.",
            "short",
            {"lag": "sum(oddwatch_lag_messages)"},
        ),
        graph(
            "Latency",
            "From a message's timestamp to the decision on it.",
            "s",
            _quantiles("latency_seconds", 0.5, 0.99),
        ),
        graph(
            "Alerts waiting",
            "What each sink has yet to take. None is lost while it waits.",
            "short",
            {
                "{{sink}}": "sum by (sink) (oddwatch_sink_waiting_alerts)",
                "{{sink}}, refused": "sum by (sink) (oddwatch_sink_parked_alerts)",
            },
        ),
        graph(
            "Deliveries",
            "Alerts that each sink took, and attempts that failed.",
            "cpm",
            {
                "{{sink}}": f"60 * {_rate('sink_delivered_alerts_total', 'sink')}",
                "{{sink}} failed": f"60 * {_rate('sink_failures_total', 'sink')}",
            },
        ),
        graph(
            "Processor",
            "As a share of one core.",
            "percentunit",
            {"used": f"sum(rate(process_cpu_seconds_total{ours}[$__rate_interval]))"},
        ),
        graph(
            "Memory and disk",
            "Both level off once the profiles and the store of events are full.",
            "bytes",
            {
                "memory": f"sum(process_resident_memory_bytes{ours})",
                "state": "sum(oddwatch_state_bytes)",
            },
        ).span(24),
        graph(
            "Incomplete features",
            "Events in a currency that the rates lack, or whose window a limit cut short.",
            "cpm",
            {
                "without a rate": f"60 * {_rate('events_without_rate_total')}",
                "short window": f"60 * {_rate('short_windows_total')}",
            },
        ),
        graph(
            "Broken edits",
            "1 while an edit cannot be used, and the earlier version stays in force.",
            "none",
            {name: f"1 - min(oddwatch_{name}_valid)" for name in ("rules", "mutes", "rates")},
        ),
    ]
    return page("Pipeline", panels)


def dashboards() -> dict[str, str]:
    """The text of each file, by its name."""
    built = (dashboard().build() for dashboard in (_alerts, _models, _pipeline))
    return {f"{page.uid}.json": as_json(page) for page in built}
