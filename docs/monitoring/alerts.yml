# Alert rules for a cell that is scraped as docs/monitoring.md says. A page needs somebody now, and a ticket can wait for the morning.
groups:
  - name: borgcell-masters
    rules:
      - alert: BorgNoLeader
        expr: count by (cell) (up{job="borgcell"}) unless on (cell) borg_leader == 1
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "No master of {{ $labels.cell }} leads. Tasks run on, and none is placed or replaced."
          next: Start a majority of the masters.
      - alert: BorgMasterDown
        expr: up{job="borgcell"} == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The master at {{ $labels.instance }} cannot be scraped. It is down, or the token has expired."
          next: borgcfg get masters
      - alert: BorgMasterCutOff
        expr: max by (cell) (borg_masters{state="unreachable"}) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The leader of {{ $labels.cell }} cannot reach {{ $value }} of the masters."
          next: borgcfg get masters
      - alert: BorgLeaderFlapping
        expr: sum by (cell) (increase(borg_terms_total[30m])) > 5
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.cell }} keeps changing its leader."
          next: borgcfg get events --kind master
      - alert: BorgSlowCommits
        expr: histogram_quantile(0.99, sum by (cell, le) (rate(borg_commit_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "One commit in a hundred takes over {{ $value | humanizeDuration }}."
          next: Look at the masters' disks, and the network between them.
      - alert: BorgSheddingLoad
        expr: sum by (cell, limit) (rate(borg_shed_total[5m])) > 1
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The masters keep refusing callers at their limit on {{ $labels.limit }}."
          next: Find the client that is refused, and slow it down.
      - alert: BorgMasterLowOnDisk
        expr: borg_low_on_disk == 1
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "The disk of the master at {{ $labels.instance }} is nearly full."
          next: Free some space there.
      - alert: BorgBackupsFailing
        expr: increase(borg_backup_failures_total[30m]) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "The master at {{ $labels.instance }} cannot write its backups."
          next: Read that master's log.
      # While renewal works, a certificate always has about 243 days left.
      - alert: BorgCertificateNotRenewed
        expr: borg_certificate_expiry_timestamp_seconds - time() < 200 * 86400
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "A {{ $labels.kind }}'s certificate ends in {{ $value | humanizeDuration }}."
          next: borgcfg status

  - name: borgcell-work
    rules:
      - alert: BorgManyMachinesUnreachable
        expr: max by (cell) (borg_machines{state="unreachable"}) / sum by (cell) (borg_machines) > 0.1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the machines of {{ $labels.cell }} are unreachable."
          next: borgcfg get machines --where 'state == "unreachable"'
      - alert: BorgProductionPending
        expr: max by (cell, band) (borg_oldest_pending_seconds{band=~"production|monitoring"}) > 300
        labels: {severity: page}
        annotations:
          summary: "A {{ $labels.band }} task has waited {{ $value | humanizeDuration }} for a machine."
          next: borgcfg status
      - alert: BorgProductionCrashing
        expr: max by (cell, band) (max_over_time(borg_crashing_tasks{band=~"production|monitoring"}[2m])) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} {{ $labels.band }} tasks keep exiting."
          next: borgcfg status
      - alert: BorgRolloutFailed
        expr: max by (cell) (borg_rollouts{state="failed"}) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} rollouts have failed and were not rolled back."
          next: borgcfg status
      - alert: BorgSchedulerConflicts
        expr: sum by (cell, scheduler) (rate(borg_claims_total{outcome="conflict"}[10m])) / sum by (cell, scheduler) (rate(borg_claims_total[10m])) > 0.5
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "The scheduler {{ $labels.scheduler }} loses {{ $value | humanizePercentage }} of its claims."
          next: borgcfg get schedulers
      - alert: BorgProductionNearCapacity
        expr: sum by (cell, resource) (borg_band_allocated{band=~"production|monitoring"}) / sum by (cell, resource) (borg_capacity) > 0.9
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "Production has {{ $value | humanizePercentage }} of the {{ $labels.resource }}, which leaves little room for a machine to fail."
          next: Add machines.
      - alert: BorgQuotaNearlyUsed
        expr: max by (cell, owner, band, resource) (borg_quota_used{band=~"production|monitoring"} / borg_quota_granted) > 0.9
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.owner }} uses {{ $value | humanizePercentage }} of its {{ $labels.band }} quota of {{ $labels.resource }}."
          next: borgcfg get quotas {{ $labels.owner }}
      - alert: BorgQuotaExpiring
        expr: max by (cell, owner, band) (borg_quota_expiry_timestamp_seconds) - time() < 3 * 86400
        labels: {severity: ticket}
        annotations:
          summary: "The {{ $labels.band }} quota of {{ $labels.owner }} ends in {{ $value | humanizeDuration }}."
          next: borgcfg get quotas {{ $labels.owner }}
