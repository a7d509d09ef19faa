# promtool test rules prometheus/rules.test.yml
# Each check lists every rule that fires at its moment. Series have a value for each minute.
rule_files: [rules.yml]

tests:
  - name: a healthy run raises nothing
    interval: 1m
    input_series:
      - {series: 'up{job="oddwatch"}', values: 1x60}
      - {series: 'oddwatch_kafka_up', values: 1x60}
      - {series: 'oddwatch_events_total{outcome="scored"}', values: 0+6000x60}
      - {series: 'oddwatch_events_total{outcome="rejected"}', values: 0+5x60}
      - {series: 'oddwatch_lag_messages', values: 2000x60}
      - {series: 'oddwatch_flagged_events_total', values: 0+12x60}
      - {series: 'oddwatch_nominal_alert_ratio', values: 0.001x60}
      - {series: 'oddwatch_windows_total{condition="contaminated"}', values: 3x60}
      - {series: 'oddwatch_model_age_events', values: 20000x60}
      - {series: 'oddwatch_model_refit_events', values: 27000x60}
      - {series: 'oddwatch_sink_waiting_alerts{sink="webhook"}', values: 2x60}
      - {series: 'oddwatch_sink_delivered_alerts_total{sink="webhook"}', values: 0+12x60}
      - {series: 'oddwatch_sink_failures_total{sink="webhook"}', values: 4x60}
      - {series: 'oddwatch_snapshot_timestamp_seconds', values: 0+60x60}
      - {series: 'oddwatch_mutes_valid', values: 1x60}
      - {series: 'oddwatch_rules_valid', values: 1x60}
      - {series: 'oddwatch_rates_valid', values: 1x60}
      - {series: 'oddwatch_events_total{outcome="filtered"}', values: 0+9000x60}
      - {series: 'oddwatch_events_total{outcome="updates"}', values: 0+6000x60}
      - {series: 'oddwatch_events_without_rate_total', values: 7x60}
      - {series: 'oddwatch_short_windows_total', values: 7x60}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 60m

  - name: a restart passes, but staying down does not
    interval: 1m
    input_series:
      - {series: 'up{job="oddwatch"}', values: 1 0 1 1 0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="OddwatchDown"}', value: 1}

  - name: the broker is gone
    interval: 1m
    input_series:
      - {series: 'oddwatch_kafka_up', values: 1 1 0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="OddwatchKafkaUnreachable"}', value: 1}

  - name: lag counts once it is a minute of reading
    interval: 1m
    input_series:
      - {series: 'oddwatch_events_total{outcome="scored"}', values: 0+6000x40}
      - {series: 'oddwatch_lag_messages', values: 0+500x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="OddwatchLag"}', value: 1}

  - name: silence
    interval: 1m
    input_series:
      - {series: 'oddwatch_events_total{outcome="scored"}', values: 0+100x10 1000x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 50m
      - expr: *firing
        eval_time: 58m
        exp_samples:
          - {labels: '{alertname="OddwatchSilent"}', value: 1}

  - name: every message is filtered
    interval: 1m
    input_series:
      - {series: 'oddwatch_events_total{outcome="scored"}', values: 0+100x10 1000x60}
      - {series: 'oddwatch_events_total{outcome="filtered"}', values: 0+100x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 50m
      - expr: *firing
        eval_time: 58m
        exp_samples:
          - {labels: '{alertname="OddwatchAllFiltered"}', value: 1}

  - name: rejects, however many messages are filtered
    interval: 1m
    input_series:
      - {series: 'oddwatch_events_total{outcome="scored"}', values: 0+1000x40}
      - {series: 'oddwatch_events_total{outcome="filtered"}', values: 0+50000x40}
      - {series: 'oddwatch_events_total{outcome="rejected"}', values: 0x20 50+50x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
      - expr: *firing
        eval_time: 32m
        exp_samples:
          - {labels: '{alertname="OddwatchRejects"}', value: 1}

  - name: an alert storm
    interval: 1m
    input_series:
      - {series: 'oddwatch_events_total{outcome="scored"}', values: 0+6000x40}
      - {series: 'oddwatch_nominal_alert_ratio', values: 0.001x40}
      - {series: 'oddwatch_flagged_events_total', values: 0+6x20 400+300x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
      - expr: *firing
        eval_time: 32m
        exp_samples:
          - {labels: '{alertname="OddwatchAlertStorm"}', value: 1}

  - name: a few flags in a quiet stream are no storm
    interval: 1m
    input_series:
      - {series: 'oddwatch_events_total{outcome="scored"}', values: 0+2x40}
      - {series: 'oddwatch_nominal_alert_ratio', values: 0.001x40}
      - {series: 'oddwatch_flagged_events_total', values: 0+1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m

  - name: a contaminated window
    interval: 1m
    input_series:
      - {series: 'oddwatch_windows_total{condition="contaminated"}', values: 0x5 1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 4m
      - expr: *firing
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="OddwatchContaminatedWindow"}', value: 1}
      - expr: *firing
        eval_time: 20m

  - name: a stale model
    interval: 1m
    input_series:
      - {series: 'oddwatch_model_age_events', values: 0+2000x60}
      - {series: 'oddwatch_model_refit_events', values: 27000x60}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
      - expr: *firing
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="OddwatchModelStale"}', value: 1}

  - name: labels stop
    interval: 1m
    input_series:
      - {series: 'oddwatch_labels_total{outcome="joined"}', values: 0+1x60 60x4500}
    promql_expr_test:
      - expr: *firing
        eval_time: 3d
      - expr: *firing
        eval_time: 3d3h
        exp_samples:
          - {labels: '{alertname="OddwatchLabelsStopped"}', value: 1}

  - name: a failing sink
    interval: 1m
    input_series:
      - {series: 'oddwatch_sink_waiting_alerts{sink="postgres"}', values: 0x5 1x30}
      - {series: 'oddwatch_sink_failures_total{sink="postgres"}', values: 0x5 2+2x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 12m
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="OddwatchSinkFailing"}', value: 1}

  - name: a sink that is too slow
    interval: 1m
    input_series:
      - {series: 'oddwatch_sink_waiting_alerts{sink="webhook"}', values: 0+20x30}
      - {series: 'oddwatch_sink_delivered_alerts_total{sink="webhook"}', values: 0+30x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="OddwatchSinkFailing"}', value: 1}

  - name: snapshots stop
    interval: 1m
    input_series:
      - {series: 'oddwatch_snapshot_timestamp_seconds', values: 0+60x10 600x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="OddwatchSnapshotOld"}', value: 1}

  - name: broken edits of the mutes, rules and rates
    interval: 1m
    input_series:
      - {series: 'oddwatch_mutes_valid', values: 1 0x10}
      - {series: 'oddwatch_rules_valid', values: 1 0x10}
      - {series: 'oddwatch_rates_valid', values: 1 0x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - {labels: '{alertname="OddwatchMutesInvalid"}', value: 1}
          - {labels: '{alertname="OddwatchRulesInvalid"}', value: 1}
          - {labels: '{alertname="OddwatchRatesInvalid"}', value: 1}

  - name: one event without a rate counts for an hour
    interval: 1m
    input_series:
      - {series: 'oddwatch_events_without_rate_total', values: 0x5 1x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="OddwatchRateMissing"}', value: 1}
      - expr: *firing
        eval_time: 70m

  - name: windows are cut short for a moment, and later for good
    interval: 1m
    input_series:
      - {series: 'oddwatch_short_windows_total', values: 0x5 90x40 100+10x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
      - expr: *firing
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="OddwatchWindowsCutShort"}', value: 1}

  - name: a crash loop counts as down, though every scrape finds a process
    interval: 1m
    input_series:
      - {series: 'up{job="oddwatch"}', values: 1x10}
      - {series: 'process_start_time_seconds{job="oddwatch"}', values: 0+50x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 2m
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="OddwatchDown"}', value: 1}

  - name: so does one that is found at every other scrape
    interval: 1m
    input_series:
      - {series: 'up{job="oddwatch"}', values: 1 0 1 0 1 0 1 0 1 0 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="OddwatchDown"}', value: 1}

  - name: the input goes wrong, a change is held, and a sink refuses
    interval: 1m
    input_series:
      - {series: 'oddwatch_input_problem{problem="duplicates"}', values: 0 0 1x10}
      - {series: 'oddwatch_input_problem{problem="very_late"}', values: 0 0 1x10}
      - {series: 'oddwatch_input_problem{problem="rejected"}', values: 0x12}
      - {series: 'oddwatch_field_missing{field="card"}', values: 0 0 1x10}
      - {series: 'oddwatch_held_seconds', values: 0+100x12}
      - {series: 'oddwatch_sink_parked_alerts{sink="webhook"}', values: 0 0 3x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
      - expr: *firing
        eval_time: 9m
        exp_samples:
          - {labels: '{alertname="OddwatchInputProblem"}', value: 2}
          - {labels: '{alertname="OddwatchFieldMissing"}', value: 1}
          - {labels: '{alertname="OddwatchChangeHeld"}', value: 1}
          - {labels: '{alertname="OddwatchAlertsParked"}', value: 1}
