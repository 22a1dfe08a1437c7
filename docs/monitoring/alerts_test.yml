# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a failover pages nobody, and the loss of every master does
    interval: 1m
    input_series:
      - {series: 'up{job="borgcell", cell="c", instance="a"}', values: 1 1 0x20}
      - {series: 'up{job="borgcell", cell="c", instance="b"}', values: 1x9 0x10}
      - {series: 'borg_leader{job="borgcell", cell="c", instance="a"}', values: 1 1 stale}
      - {series: 'borg_leader{job="borgcell", cell="c", instance="b"}', values: 0 0 0 1x6 stale}
    promql_expr_test:
      - {eval_time: 3m, expr: 'ALERTS{alertstate="firing"}', exp_samples: []}
      - eval_time: 9m
        expr: count by (alertname, instance) (ALERTS)
        exp_samples: [{labels: '{alertname="BorgMasterDown", instance="a"}', value: 1}]
    alert_rule_test:
      - eval_time: 12m
        alertname: BorgNoLeader
        exp_alerts:
          - exp_labels: {cell: c, severity: page}
            exp_annotations:
              summary: No master of c leads. Tasks run on, and none is placed or replaced.
              next: Start a majority of the masters.

  - name: production that waits pages, and batch does not
    interval: 1m
    input_series:
      - {series: 'borg_oldest_pending_seconds{cell="c", band="production"}', values: 0+60x10}
      - {series: 'borg_oldest_pending_seconds{cell="c", band="batch"}', values: 9000+60x10}
    alert_rule_test:
      - {eval_time: 5m, alertname: BorgProductionPending}
      - eval_time: 6m
        alertname: BorgProductionPending
        exp_alerts:
          - exp_labels: {cell: c, band: production, severity: page}
            exp_annotations: {summary: A production task has waited 6m 0s for a machine., next: borgcfg status}

  - name: the ratios fire only past their thresholds
    interval: 1m
    input_series:
      - {series: 'borg_machines{cell="bad", state="up"}', values: 80x70}
      - {series: 'borg_machines{cell="bad", state="unreachable"}', values: 20x70}
      - {series: 'borg_machines{cell="good", state="up"}', values: 95x70}
      - {series: 'borg_machines{cell="good", state="unreachable"}', values: 5x70}
      - {series: 'borg_claims_total{cell="bad", scheduler="batch", outcome="granted"}', values: 0+10x70}
      - {series: 'borg_claims_total{cell="bad", scheduler="batch", outcome="conflict"}', values: 0+30x70}
      - {series: 'borg_claims_total{cell="good", scheduler="batch", outcome="granted"}', values: 0x70}
      - {series: 'borg_claims_total{cell="good", scheduler="batch", outcome="conflict"}', values: 0x70}
      - {series: 'borg_quota_used{cell="bad", owner="ann", band="production", resource="cpu"}', values: 95x70}
      - {series: 'borg_quota_granted{cell="bad", owner="ann", band="production", resource="cpu"}', values: 100x70}
      - {series: 'borg_quota_used{cell="good", owner="ann", band="production", resource="cpu"}', values: 50x70}
      - {series: 'borg_quota_granted{cell="good", owner="ann", band="production", resource="cpu"}', values: 100x70}
      - {series: 'borg_commit_duration_seconds_bucket{cell="bad", le="0.512"}', values: 0+90x70}
      - {series: 'borg_commit_duration_seconds_bucket{cell="bad", le="+Inf"}', values: 0+100x70}
      - {series: 'borg_commit_duration_seconds_bucket{cell="good", le="0.004"}', values: 0+100x70}
      - {series: 'borg_commit_duration_seconds_bucket{cell="good", le="+Inf"}', values: 0+100x70}
    promql_expr_test:
      - eval_time: 65m
        expr: count by (alertname, cell) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="BorgManyMachinesUnreachable", cell="bad"}', value: 1}
          - {labels: '{alertname="BorgSchedulerConflicts", cell="bad"}', value: 1}
          - {labels: '{alertname="BorgQuotaNearlyUsed", cell="bad"}', value: 1}
          - {labels: '{alertname="BorgSlowCommits", cell="bad"}', value: 1}
