# promtool tests. ALERTS is Prometheus's own series of what fires, so these don't repeat each alert's wording.
rule_files: [../helm/auditsink/files/alerts.yaml]
tests:
  - name: a gap fires, even one counted before the first scrape
    interval: 1m
    input_series:
      - series: auditsink_gaps_total{namespace="auditsink", node="a", reason="truncated"}
        values: 0x20 1x60
      - series: auditsink_gaps_total{namespace="auditsink", node="b", reason="state_damaged"}
        values: _x39 1x40
    promql_expr_test:
      - eval_time: 18m
        expr: ALERTS{alertname="AuditsinkGap", alertstate="firing"}
        exp_samples: []
      - eval_time: 25m
        expr: count by (node, reason) (ALERTS{alertname="AuditsinkGap", alertstate="firing"})
        exp_samples: [{labels: '{node="a", reason="truncated"}', value: 1}]
      - eval_time: 45m
        expr: count by (node, reason) (ALERTS{alertname="AuditsinkGap", alertstate="firing"})
        exp_samples: [{labels: '{node="b", reason="state_damaged"}', value: 1}]
      - eval_time: 70m
        expr: ALERTS{alertname="AuditsinkGap", alertstate="firing"}
        exp_samples: []

  - name: an outage fires, and neither one failed upload nor an idle archiver does
    interval: 1m
    input_series:
      - series: auditsink_last_manifest_timestamp_seconds{namespace="auditsink", node="a"}
        values: 0x30
      - series: auditsink_last_manifest_timestamp_seconds{namespace="auditsink", node="b"}
        values: 0+60x30
      - series: auditsink_last_manifest_timestamp_seconds{namespace="auditsink", node="archiver"}
        values: 0x30
      - series: auditsink_spool_limit_bytes{namespace="auditsink", node="a"}
        values: 1000x30
      - series: auditsink_spool_limit_bytes{namespace="auditsink", node="b"}
        values: 1000x30
      - series: auditsink_spool_limit_bytes{namespace="auditsink", node="archiver"}
        values: 0x30
      - series: auditsink_upload_errors_total{namespace="auditsink", node="a"}
        values: 0+2x30
      - series: auditsink_upload_errors_total{namespace="auditsink", node="b"}
        values: 0x5 1x25
    promql_expr_test:
      - eval_time: 14m
        expr: ALERTS{alertname="AuditsinkNothingStored", alertstate="firing"}
        exp_samples: []
      - eval_time: 22m
        expr: count by (node) (ALERTS{alertname="AuditsinkNothingStored", alertstate="firing"})
        exp_samples: [{labels: '{node="a"}', value: 1}]
      - eval_time: 12m
        expr: count by (node) (ALERTS{alertname="AuditsinkUploadsFailing", alertstate="firing"})
        exp_samples: [{labels: '{node="a"}', value: 1}]

  - name: a spool warns before it pauses reading
    interval: 1m
    input_series:
      - series: auditsink_spool_bytes{namespace="auditsink", node="a"}
        values: 0+50x20
      - series: auditsink_spool_limit_bytes{namespace="auditsink", node="a"}
        values: 1000x20
      - series: auditsink_paused{namespace="auditsink", node="a"}
        values: 0x19 1x5
    promql_expr_test:
      - eval_time: 10m
        expr: ALERTS{alertname="AuditsinkSpoolFilling", alertstate="firing"}
        exp_samples: []
      - eval_time: 17m
        expr: count by (node) (ALERTS{alertname="AuditsinkSpoolFilling", alertstate="firing"})
        exp_samples: [{labels: '{node="a"}', value: 1}]
      - eval_time: 17m
        expr: ALERTS{alertname="AuditsinkReadingPaused", alertstate="firing"}
        exp_samples: []
      - eval_time: 23m
        expr: count by (node) (ALERTS{alertname="AuditsinkReadingPaused", alertstate="firing"})
        exp_samples: [{labels: '{node="a"}', value: 1}]

  - name: an old backlog fires, and a quiet log does not
    interval: 1m
    input_series:
      - series: auditsink_unread_age_seconds{namespace="auditsink", node="a"}
        values: 600x10
      - series: auditsink_unread_bytes{namespace="auditsink", node="a"}
        values: 4096x10
      - series: auditsink_unread_age_seconds{namespace="auditsink", node="b"}
        values: 600x10
      - series: auditsink_unread_bytes{namespace="auditsink", node="b"}
        values: 0x10
      - series: auditsink_deleted_bytes{namespace="auditsink", node="a"}
        values: 600000000x10
      - series: auditsink_deleted_bytes{namespace="auditsink", node="b"}
        values: 1000x10
    promql_expr_test:
      - eval_time: 6m
        expr: count by (node) (ALERTS{alertname="AuditsinkFallingBehind", alertstate="firing"})
        exp_samples: [{labels: '{node="a"}', value: 1}]
      - eval_time: 6m
        expr: count by (node) (ALERTS{alertname="AuditsinkDeletedLogsHeld", alertstate="firing"})
        exp_samples: [{labels: '{node="a"}', value: 1}]

  - name: an unreadable source and a refused policy fire until they are mended
    interval: 1m
    input_series:
      - series: auditsink_unreadable_sources{namespace="auditsink", node="a"}
        values: 1x9 0x5
      - series: auditsink_policy_refused{namespace="auditsink", node="a"}
        values: 1x9 0x5
    promql_expr_test:
      - eval_time: 6m
        expr: count by (node) (ALERTS{alertname="AuditsinkSourceUnreadable", alertstate="firing"})
        exp_samples: [{labels: '{node="a"}', value: 1}]
      - eval_time: 2m
        expr: ALERTS{alertname="AuditsinkPolicyRefused", alertstate="firing"}
        exp_samples: []
      - eval_time: 6m
        expr: count by (node) (ALERTS{alertname="AuditsinkPolicyRefused", alertstate="firing"})
        exp_samples: [{labels: '{node="a"}', value: 1}]
      - eval_time: 12m
        expr: ALERTS{alertname="AuditsinkSourceUnreadable", alertstate="firing"}
        exp_samples: []
      - eval_time: 12m
        expr: ALERTS{alertname="AuditsinkPolicyRefused", alertstate="firing"}
        exp_samples: []

  - name: a setting that needs a restart fires, unless a rollout follows
    interval: 1m
    input_series:
      - series: auditsink_restart_needed{namespace="auditsink", node="a"}
        values: 1x20
      - series: auditsink_restart_needed{namespace="auditsink", node="b"}
        values: 1x4 0x16
    promql_expr_test:
      - eval_time: 12m
        expr: count by (node) (ALERTS{alertname="AuditsinkRestartNeeded", alertstate="firing"})
        exp_samples: [{labels: '{node="a"}', value: 1}]

  - name: the first rejection and the first withheld value fire
    interval: 1m
    input_series:
      - series: auditsink_rejected_total{namespace="auditsink", node="a", reason="malformed"}
        values: 0x20 1x30
      - series: auditsink_withheld_total{namespace="auditsink", node="a", table="t", field="prompt"}
        values: _x20 1x30
    promql_expr_test:
      - eval_time: 18m
        expr: ALERTS{alertname="AuditsinkLinesRejected", alertstate="firing"}
        exp_samples: []
      - eval_time: 25m
        expr: count by (reason) (ALERTS{alertname="AuditsinkLinesRejected", alertstate="firing"})
        exp_samples: [{labels: '{reason="malformed"}', value: 1}]
      - eval_time: 25m
        expr: count by (table, field) (ALERTS{alertname="AuditsinkValuesWithheld", alertstate="firing"})
        exp_samples: [{labels: '{table="t", field="prompt"}', value: 1}]
      - eval_time: 45m
        expr: ALERTS{alertname="AuditsinkValuesWithheld", alertstate="firing"}
        exp_samples: []

  - name: a table that stops getting rows fires, and one that moves to another node does not
    interval: 5m
    input_series:
      - series: auditsink_admitted_total{namespace="auditsink", node="a", table="busy"}
        values: 100+100x36 3700x400
      - series: auditsink_admitted_total{namespace="auditsink", node="a", table="rare"}
        values: _x12 1x420
      - series: auditsink_admitted_total{namespace="auditsink", node="a", table="moved"}
        values: 100+100x36 stale
      - series: auditsink_admitted_total{namespace="auditsink", node="b", table="moved"}
        values: _x40 1+1x400
    promql_expr_test:
      - eval_time: 3h30m
        expr: ALERTS{alertname="AuditsinkTableSilent", alertstate="firing"}
        exp_samples: []
      - eval_time: 4h30m
        expr: count by (table) (ALERTS{alertname="AuditsinkTableSilent", alertstate="firing"})
        exp_samples: [{labels: '{table="busy"}', value: 1}]
      - eval_time: 29h
        expr: count by (table) (ALERTS{alertname="AuditsinkTableSilent", alertstate="firing"})
        exp_samples: [{labels: '{table="busy"}', value: 1}, {labels: '{table="rare"}', value: 1}]

  - name: losing every scrape fires
    interval: 1m
    input_series:
      - series: auditsink_lines_total{namespace="auditsink", node="a"}
        values: 0x10 stale
    promql_expr_test:
      - eval_time: 10m
        expr: ALERTS{alertname="AuditsinkNoMetrics", alertstate="firing"}
        exp_samples: []
      - eval_time: 25m
        expr: count by () (ALERTS{alertname="AuditsinkNoMetrics", alertstate="firing"})
        exp_samples: [{labels: '{}', value: 1}]

  - name: lasting lag fires across a rebalance, and a burst does not
    interval: 1m
    input_series:
      - series: auditsink_archiver_lag_messages{namespace="auditsink", node="a", partition="0"}
        values: 5000x9 stale
      - series: auditsink_archiver_lag_messages{namespace="auditsink", node="b", partition="0"}
        values: _x10 5000x10
      - series: auditsink_archiver_lag_messages{namespace="auditsink", node="a", partition="1"}
        values: 5000x5 20x15
      - series: auditsink_archiver_paused{namespace="auditsink", node="a", partition="0"}
        values: 1x20
      - series: auditsink_archiver_paused{namespace="auditsink", node="a", partition="1"}
        values: 0x20
    promql_expr_test:
      - eval_time: 16m
        expr: count by (partition) (ALERTS{alertname="AuditsinkArchiverLag", alertstate="firing"})
        exp_samples: [{labels: '{partition="0"}', value: 1}]
      - eval_time: 11m
        expr: count by (partition) (ALERTS{alertname="AuditsinkArchiverPaused", alertstate="firing"})
        exp_samples: [{labels: '{partition="0"}', value: 1}]

  - name: missing pods fire, and a rollout does not
    interval: 1m
    input_series:
      - series: kube_daemonset_status_number_unavailable{namespace="auditsink", daemonset="auditsink-agent"}
        values: 1x3 0x3 2x15
      - series: kube_deployment_status_replicas_available{namespace="auditsink", deployment="auditsink-archiver"}
        values: 1x7 0x15
    promql_expr_test:
      - eval_time: 11m
        expr: ALERTS{alertname="AuditsinkAgentMissing", alertstate="firing"}
        exp_samples: []
      - eval_time: 19m
        expr: count by (daemonset) (ALERTS{alertname="AuditsinkAgentMissing", alertstate="firing"})
        exp_samples: [{labels: '{daemonset="auditsink-agent"}', value: 1}]
      - eval_time: 11m
        expr: ALERTS{alertname="AuditsinkArchiverDown", alertstate="firing"}
        exp_samples: []
      - eval_time: 19m
        expr: count by (deployment) (ALERTS{alertname="AuditsinkArchiverDown", alertstate="firing"})
        exp_samples: [{labels: '{deployment="auditsink-archiver"}', value: 1}]

  - name: a failed verify fires at once
    interval: 1m
    input_series:
      - series: kube_job_failed{namespace="auditsink", job_name="auditsink-verify-1", condition="true"}
        values: 1x5
      - series: kube_job_failed{namespace="auditsink", job_name="auditsink-verify-2", condition="true"}
        values: 0x5
    promql_expr_test:
      - eval_time: 1m
        expr: count by (job_name) (ALERTS{alertname="AuditsinkVerifyFailed", alertstate="firing"})
        exp_samples: [{labels: '{job_name="auditsink-verify-1"}', value: 1}]

  - name: a job that never succeeds is overdue, and one that does is not
    interval: 1m
    input_series:
      - series: kube_cronjob_created{namespace="auditsink", cronjob="auditsink-expire"}
        values: 0x3100
      - series: kube_cronjob_created{namespace="auditsink", cronjob="auditsink-verify"}
        values: 0x3100
      - series: kube_cronjob_status_last_successful_time{namespace="auditsink", cronjob="auditsink-verify"}
        values: 0+60x3100
      - series: kube_cronjob_status_last_successful_time{namespace="auditsink", cronjob="auditsink-collector"}
        values: 0x60
    promql_expr_test:
      - eval_time: 49h
        expr: ALERTS{alertname="AuditsinkMaintenanceOverdue", alertstate="firing"}
        exp_samples: []
      - eval_time: 51h
        expr: count by (cronjob) (ALERTS{alertname="AuditsinkMaintenanceOverdue", alertstate="firing"})
        exp_samples: [{labels: '{cronjob="auditsink-expire"}', value: 1}]
      - eval_time: 20m
        expr: ALERTS{alertname="AuditsinkCollectorOverdue", alertstate="firing"}
        exp_samples: []
      - eval_time: 40m
        expr: count by (cronjob) (ALERTS{alertname="AuditsinkCollectorOverdue", alertstate="firing"})
        exp_samples: [{labels: '{cronjob="auditsink-collector"}', value: 1}]
