# Scrapes must add a `node` label, as the chart's PodMonitor does.
groups:
  - name: auditsink
    rules:
      # A gap found at start-up is counted before the first scrape, where increase() can't see it.
      - alert: AuditsinkGap
        expr: |
          sum by (node, reason) (
            increase(auditsink_gaps_total{namespace="auditsink"}[15m]) > 0
            or (auditsink_gaps_total{namespace="auditsink"} > 0 unless auditsink_gaps_total{namespace="auditsink"} offset 15m)
          )
        labels: {severity: critical}
        annotations:
          summary: "Records may be missing on {{ $labels.node }} ({{ $labels.reason }})."
          runbook_url: docs/runbook.md#auditsinkgap

      # Only agents have a spool. An archiver with no partition, or an idle one, has nothing to store.
      - alert: AuditsinkNothingStored
        expr: |
          time() - auditsink_last_manifest_timestamp_seconds{namespace="auditsink"} > 900
          and auditsink_spool_limit_bytes{namespace="auditsink"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} has stored nothing for over 15 minutes."
          runbook_url: docs/runbook.md#auditsinknothingstored

      - alert: AuditsinkUploadsFailing
        expr: rate(auditsink_upload_errors_total{namespace="auditsink"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Uploads from {{ $labels.node }} keep failing."
          runbook_url: docs/runbook.md#auditsinkuploadsfailing

      - alert: AuditsinkSpoolFilling
        expr: auditsink_spool_bytes{namespace="auditsink"} / auditsink_spool_limit_bytes{namespace="auditsink"} > 0.5
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The spool on {{ $labels.node }} is over half full."
          runbook_url: docs/runbook.md#auditsinkspoolfilling

      - alert: AuditsinkReadingPaused
        expr: auditsink_paused{namespace="auditsink"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The spool or its disk on {{ $labels.node }} is full, and logs are not being read."
          runbook_url: docs/runbook.md#auditsinkreadingpaused

      - alert: AuditsinkFallingBehind
        expr: |
          auditsink_unread_age_seconds{namespace="auditsink"} > 120
          and auditsink_unread_bytes{namespace="auditsink"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A log on {{ $labels.node }} is being read over two minutes late."
          runbook_url: docs/runbook.md#auditsinkfallingbehind

      - alert: AuditsinkDeletedLogsHeld
        expr: auditsink_deleted_bytes{namespace="auditsink"} > 512 * 1024 * 1024
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.node }} holds over 512 MiB of deleted logs open."
          runbook_url: docs/runbook.md#auditsinkdeletedlogsheld

      - alert: AuditsinkSourceUnreadable
        expr: auditsink_unreadable_sources{namespace="auditsink"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The agent on {{ $labels.node }} can't open a log that the policy names."
          runbook_url: docs/runbook.md#auditsinksourceunreadable

      - alert: AuditsinkPolicyRefused
        expr: auditsink_policy_refused{namespace="auditsink"} == 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} refused the changed policy, and runs under the last good one."
          runbook_url: docs/runbook.md#auditsinkpolicyrefused

      - alert: AuditsinkRestartNeeded
        expr: auditsink_restart_needed{namespace="auditsink"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A changed setting is not in force on {{ $labels.node }} until a restart."
          runbook_url: docs/runbook.md#auditsinkrestartneeded

      - alert: AuditsinkLinesRejected
        expr: |
          sum by (reason) (
            increase(auditsink_rejected_total{namespace="auditsink"}[15m]) > 0
            or (auditsink_rejected_total{namespace="auditsink"} > 0 unless auditsink_rejected_total{namespace="auditsink"} offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Audit records are being rejected ({{ $labels.reason }})."
          runbook_url: docs/runbook.md#auditsinklinesrejected

      # A field's series begins with its first withheld value.
      - alert: AuditsinkValuesWithheld
        expr: |
          sum by (table, field) (
            increase(auditsink_withheld_total{namespace="auditsink"}[15m]) > 0
            or (auditsink_withheld_total{namespace="auditsink"} > 0 unless auditsink_withheld_total{namespace="auditsink"} offset 15m)
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.field }} is being withheld from {{ $labels.table }}."
          runbook_url: docs/runbook.md#auditsinkvalueswithheld

      # A busy table may be quiet for an hour, and any other for a day. A series begins with its table's first row.
      - alert: AuditsinkTableSilent
        expr: |
          (
            sum by (table) (increase(auditsink_admitted_total{namespace="auditsink"}[1d])) > 1000
            unless on (table) (
              increase(auditsink_admitted_total{namespace="auditsink"}[1h]) > 0
              or (last_over_time(auditsink_admitted_total{namespace="auditsink"}[1h]) unless auditsink_admitted_total{namespace="auditsink"} offset 1h)
            )
          ) or (
            sum by (table) (
              increase(auditsink_admitted_total{namespace="auditsink"}[7d]) > 0
              or (last_over_time(auditsink_admitted_total{namespace="auditsink"}[7d]) unless auditsink_admitted_total{namespace="auditsink"} offset 7d)
            )
            unless on (table) (
              increase(auditsink_admitted_total{namespace="auditsink"}[1d]) > 0
              or (last_over_time(auditsink_admitted_total{namespace="auditsink"}[1d]) unless auditsink_admitted_total{namespace="auditsink"} offset 1d)
            )
          )
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} had rows, and has stopped getting them."
          runbook_url: docs/runbook.md#auditsinktablesilent

      - alert: AuditsinkNoMetrics
        expr: absent(auditsink_lines_total{namespace="auditsink"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus scrapes no agent, so no other alert can fire."
          runbook_url: docs/runbook.md#auditsinknometrics

      - alert: AuditsinkArchiverLag
        expr: max by (partition) (auditsink_archiver_lag_messages{namespace="auditsink"}) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Partition {{ $labels.partition }} has been over 1,000 messages behind for 15 minutes."
          runbook_url: docs/runbook.md#auditsinkarchiverlag

      - alert: AuditsinkArchiverPaused
        expr: max by (partition) (auditsink_archiver_paused{namespace="auditsink"}) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Partition {{ $labels.partition }} waits for a key, a policy or a version that the archiver lacks."
          runbook_url: docs/runbook.md#auditsinkarchiverpaused

  # These need kube-state-metrics.
  - name: auditsink.workloads
    rules:
      - alert: AuditsinkArchiverDown
        expr: kube_deployment_status_replicas_available{namespace="auditsink", deployment="auditsink-archiver"} == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No archiver is running."
          runbook_url: docs/runbook.md#auditsinkarchiverdown

      - alert: AuditsinkAgentMissing
        expr: kube_daemonset_status_number_unavailable{namespace="auditsink", daemonset="auditsink-agent"} > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes have no working agent."
          runbook_url: docs/runbook.md#auditsinkagentmissing

      - alert: AuditsinkVerifyFailed
        expr: kube_job_failed{namespace="auditsink", job_name=~"auditsink-verify-.*", condition="true"} == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job_name }} found a problem in the archive, or could not run."
          runbook_url: docs/runbook.md#auditsinkverifyfailed

      - alert: AuditsinkMaintenanceOverdue
        expr: |
          time() - (
            kube_cronjob_status_last_successful_time{namespace="auditsink", cronjob=~"auditsink-(verify|compact|expire)"}
            or kube_cronjob_created{namespace="auditsink", cronjob=~"auditsink-(verify|compact|expire)"}
          ) > 50 * 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.cronjob }} has not succeeded for over two days."
          runbook_url: docs/runbook.md#auditsinkmaintenanceoverdue

      - alert: AuditsinkCollectorOverdue
        expr: |
          time() - (
            kube_cronjob_status_last_successful_time{namespace="auditsink", cronjob=~"auditsink-(collector)"}
            or kube_cronjob_created{namespace="auditsink", cronjob=~"auditsink-(collector)"}
          ) > 1800
        labels: {severity: warning}
        annotations:
          summary: "The collector has not succeeded for over 30 minutes."
          runbook_url: docs/runbook.md#auditsinkcollectoroverdue
