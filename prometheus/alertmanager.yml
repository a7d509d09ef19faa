# Both receivers only show their alerts on Alertmanager's page. Add your pager and chat to them.
route:
  receiver: ticket
  group_by: [alertname, instance]
  routes:
    - matchers: ['severity="page"']
      receiver: page

receivers:
  - name: page
  - name: ticket

inhibit_rules:
  - source_matchers: ['alertname=~"OddwatchDown|OddwatchKafkaUnreachable"']
    target_matchers: ['alertname=~"OddwatchLag|OddwatchSilent|OddwatchSnapshotOld"']
    equal: [instance]
