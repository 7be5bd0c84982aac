rule_files: [../../../deploy/chart/monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: each fault has its alert, and a healthy shard has none
    interval: 1m
    input_series:
      - {series: 'up{job="coppice", instance="bad"}', values: 0x1700}
      - {series: 'up{job="coppice", instance="good"}', values: 1x1700}
      - {series: 'up{job="other", instance="other"}', values: 0x1700}
      - {series: 'coppice_shard_unreachable_total{instance="bad", shard="alpha"}', values: 0+1x1700}
      - {series: 'coppice_shard_unreachable_total{instance="good", shard="beta"}', values: 7x1700}
      - {series: 'coppice_requests_total{instance="bad", code="200"}', values: 0+90x1700}
      - {series: 'coppice_requests_total{instance="bad", code="503"}', values: 0+10x1700}
      - {series: 'coppice_requests_total{instance="good", code="200"}', values: 0+99x1700}
      - {series: 'coppice_requests_total{instance="good", code="500"}', values: 0+1x1700}
      - {series: 'coppice_store_commits_total{instance="bad"}', values: 0+10x1700}
      - {series: 'coppice_store_commit_seconds_total{instance="bad"}', values: 0+5x1700}
      - {series: 'coppice_store_commits_total{instance="good"}', values: 0+1000x1700}
      - {series: 'coppice_store_commit_seconds_total{instance="good"}', values: 0+5x1700}
      - {series: 'coppice_store_used_bytes{instance="bad"}', values: 75x1700}
      - {series: 'coppice_store_quota_bytes{instance="bad"}', values: 100x1700}
      - {series: 'coppice_store_used_bytes{instance="good"}', values: 75x1700}
      - {series: 'coppice_store_quota_bytes{instance="good"}', values: 0x1700}
      - {series: 'coppice_store_refusals_total{instance="bad"}', values: 0+1x1700}
      - {series: 'coppice_store_refusals_total{instance="good"}', values: 3x1700}
      - {series: 'coppice_store_damaged_reads_total{instance="bad"}', values: 0+1x1700}
      - {series: 'coppice_store_damaged_reads_total{instance="good"}', values: 0x1700}
      - {series: 'coppice_jobs_failing{instance="bad"}', values: 1x1700}
      - {series: 'coppice_jobs_failing{instance="good"}', values: 0x1650 1x50}
      - {series: 'coppice_backup_failures_total{instance="bad"}', values: 0+1x1700}
      - {series: 'coppice_backup_last_success_timestamp_seconds{instance="bad"}', values: 1x1700}
      - {series: 'coppice_backup_failures_total{instance="good"}', values: 0+1x1700}
      - {series: 'coppice_backup_last_success_timestamp_seconds{instance="good"}', values: 0+60x1700}
      - {series: 'coppice_certificate_expiration_timestamp_seconds{instance="bad", certificate="member"}', values: 200000x1700}
      - {series: 'coppice_certificate_expiration_timestamp_seconds{instance="good", certificate="member"}', values: 9000000x1700}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 1660m
        exp_samples: [{labels: "{}", value: 11}]
      - expr: ALERTS{alertstate="firing", instance=~"good|other"} or ALERTS{shard="beta"}
        eval_time: 1660m
        exp_samples: []
