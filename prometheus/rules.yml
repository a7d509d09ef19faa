# docs/operations.md says what to do when each of these fires.
groups:
  - name: oddwatch
    rules:
      - alert: OddwatchDown
        # A process that keeps crashing is up at many scrapes, each time with a new start.
        expr: >-
          up{job="oddwatch"} == 0
          or changes(process_start_time_seconds{job="oddwatch"}[15m]) >= 3
          or changes(up{job="oddwatch"}[15m]) >= 6
          or increase(oddwatch_restarts_total[15m]) >= 3
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Oddwatch is not running, or keeps restarting

      - alert: OddwatchKafkaUnreachable
        expr: oddwatch_kafka_up == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The input topic cannot be read

      - alert: OddwatchLag
        expr: >-
          oddwatch_lag_messages > 1000
          and oddwatch_lag_messages > 60 * sum without (outcome) (rate(oddwatch_events_total[5m]))
        for: 10m
        labels: {severity: page}
        annotations:
          summary: Reading is more than a minute behind

      - alert: OddwatchSilent
        expr: sum without (outcome) (increase(oddwatch_events_total[30m])) == 0
        for: 15m
        labels: {severity: page}
        annotations:
          summary: No event has come for a long time

      - alert: OddwatchAllFiltered
        expr: >-
          sum without (outcome) (increase(oddwatch_events_total{outcome!~"filtered|updates"}[30m])) == 0
          and sum without (outcome) (increase(oddwatch_events_total[30m])) > 0
        for: 15m
        labels: {severity: page}
        annotations:
          summary: Messages come, but none has been a new event for a long time

      - alert: OddwatchRejects
        expr: >-
          sum without (outcome) (increase(oddwatch_events_total{outcome="rejected"}[10m]))
          > 10 + 0.01
          * sum without (outcome) (increase(oddwatch_events_total{outcome!="filtered"}[10m]))
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Over 1% of messages are being rejected

      - alert: OddwatchInputProblem
        expr: oddwatch_input_problem == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Most of the input counts as {{ $labels.problem }}

      - alert: OddwatchFieldMissing
        expr: oddwatch_field_missing == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Events no longer have the field {{ $labels.field }}

      - alert: OddwatchAlertStorm
        expr: >-
          increase(oddwatch_flagged_events_total[10m])
          > 20 + 10 * oddwatch_nominal_alert_ratio
          * sum without (outcome) (increase(oddwatch_events_total{outcome="scored"}[10m]))
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Ten times more events are flagged than the rate allows for

      - alert: OddwatchContaminatedWindow
        expr: increase(oddwatch_windows_total{condition!="clean"}[10m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: A window held more outliers than chance explains

      - alert: OddwatchChangeHeld
        expr: oddwatch_held_seconds > 600
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Traffic has changed, and will count as normal if that lasts

      - alert: OddwatchModelStale
        expr: >-
          oddwatch_model_age_events > 2 * oddwatch_model_refit_events
          and oddwatch_model_age_events > 10000
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: The model is long overdue for a fit

      - alert: OddwatchLabelsStopped
        expr: >-
          increase(oddwatch_labels_total{outcome="joined"}[3d]) == 0
          and oddwatch_labels_total{outcome="joined"} > 0
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: The classifier has had no label for three days

      - alert: OddwatchSinkFailing
        expr: >-
          min_over_time(oddwatch_sink_waiting_alerts[5m]) > 0
          and (
            increase(oddwatch_sink_failures_total[6m]) > 0
            or oddwatch_sink_waiting_alerts > increase(oddwatch_sink_delivered_alerts_total[5m])
          )
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Alerts are waiting for the {{ $labels.sink }} sink

      - alert: OddwatchAlertsParked
        expr: oddwatch_sink_parked_alerts > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: The {{ $labels.sink }} sink refuses some alerts

      - alert: OddwatchSnapshotOld
        expr: time() - oddwatch_snapshot_timestamp_seconds > 600
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The state has not been saved for ten minutes

      - alert: OddwatchMutesInvalid
        expr: oddwatch_mutes_valid == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The file of mutes cannot be used

      - alert: OddwatchRulesInvalid
        expr: oddwatch_rules_valid == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: An edit of the rules or lists cannot be used

      - alert: OddwatchRatesInvalid
        expr: oddwatch_rates_valid == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The file of rates cannot be used

      - alert: OddwatchRateMissing
        expr: increase(oddwatch_events_without_rate_total[1h]) > 0
        labels: {severity: ticket}
        annotations:
          summary: Events come in a currency that the rates lack

      - alert: OddwatchWindowsCutShort
        expr: increase(oddwatch_short_windows_total[10m]) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: A limit is cutting the windows of features short
