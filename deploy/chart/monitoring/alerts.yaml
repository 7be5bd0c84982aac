# Prometheus rules for Coppice's shards and proxies. The one rule that needs a job's name takes any that starts with coppice.
groups:
  - name: coppice
    rules:
      - alert: CoppiceMemberDown
        expr: up{job=~"coppice.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
          description: Run coppice status. A proxy cannot be scraped while the root shard is down.
      - alert: CoppiceShardUnreachable
        expr: sum by (shard) (rate(coppice_shard_unreachable_total[2m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Other members cannot reach the shard {{ $labels.shard }}.
          description: Its workspaces answer 503. The members' logs have the cause.
      - alert: CoppiceErrors
        expr: |
          sum by (job, instance) (rate(coppice_requests_total{code=~"5.."}[5m]))
            / sum by (job, instance) (rate(coppice_requests_total[5m])) > 0.05
          or sum by (job, instance) (rate(coppice_proxy_requests_total{code=~"5.."}[5m]))
            / sum by (job, instance) (rate(coppice_proxy_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} fails more than 5% of its requests."
          description: A tenant's broken webhook counts too. The audit log names the workspaces.
      - alert: CoppiceSlowWrites
        expr: rate(coppice_store_commit_seconds_total[5m]) / rate(coppice_store_commits_total[5m]) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Transactions on {{ $labels.instance }} wait for etcd for more than 250 ms.
          description: Look at the disk of its etcd.
      - alert: CoppiceStoreFilling
        expr: coppice_store_used_bytes / (coppice_store_quota_bytes > 0) > 0.7
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The store of {{ $labels.instance }} is more than 70% full.
          description: Tenants cannot grow beyond 80%. Run coppice top, and move workspaces or raise --etcd-quota.
      - alert: CoppiceStoreFull
        expr: increase(coppice_store_refusals_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses writes for lack of room."
          description: Reads and deletes still work. Move workspaces, or raise --etcd-quota.
      - alert: CoppiceDamagedData
        expr: increase(coppice_store_damaged_reads_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has read a value that does not match its checksum."
          description: Run coppice check against that shard.
      - alert: CoppiceJobsFailing
        expr: coppice_jobs_failing > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Background work keeps failing on {{ $labels.instance }}.
          description: coppice status names the jobs, with their causes.
      - alert: CoppiceBackupFailing
        expr: increase(coppice_backup_failures_total[1h]) > 0 and time() - coppice_backup_last_success_timestamp_seconds > 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot take its backup."
          description: coppice status has the cause.
      - alert: CoppiceBackupOld
        expr: time() - (coppice_backup_last_success_timestamp_seconds > 0) > 26 * 3600
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: The last backup of {{ $labels.instance }} is more than a day old.
          description: coppice status has the cause.
      - alert: CoppiceCertificateExpiring
        expr: coppice_certificate_expiration_timestamp_seconds - time() < 7 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.certificate }} certificate of {{ $labels.instance }} expires within a week.
          description: It has not been renewed. The member's log says why, and what to do.
