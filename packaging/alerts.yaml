# Alerting rules for Prometheus. They take each scrape job to be one cluster.
groups:
  - name: penstock
    rules:
      - alert: PenstockHasNoReadyHost
        expr: max by (job) (penstock_ready) == 0 or absent(penstock_ready)
        for: 1m
        labels: { severity: page }
        annotations:
          summary: No host holds a lease in the store, so nothing runs. Check the database, and the hosts' logs.
      - alert: PenstockHighWorkWaits
        expr: max by (job) (penstock_oldest_wait_seconds{priority="high"}) > 10
        for: 2m
        labels: { severity: page }
        annotations:
          summary: High instances wait for a worker. Run `penstock queue` and `penstock doctor`.
      - alert: PenstockBacklogIsOld
        expr: max by (job, priority) (penstock_oldest_wait_seconds{priority!="high"}) > 3600
        for: 15m
        labels: { severity: ticket }
        annotations:
          summary: '{{ $labels.priority }} instances have waited over an hour for a worker. Run `penstock queue`.'
      - alert: PenstockInstancesFault
        expr: sum by (job) (increase(penstock_instances_faulted_total[10m])) > 0
        labels: { severity: ticket }
        annotations:
          summary: Instances have faulted, and wait to be mended. Run `penstock list --status faulted`.
      - alert: PenstockCallsHaveNoRunner
        expr: max by (job, pool) (penstock_pool_unserved) > 0
        for: 5m
        labels: { severity: page }
        annotations:
          summary: Calls wait for a function that no runner of the pool {{ $labels.pool }} offers. Run `penstock runners`.
      - alert: PenstockCommitsAreSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(penstock_commit_seconds_bucket[5m]))) > 1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: Commits take over a second, and every step waits for one. Check the disk or the database.
      - alert: PenstockGaugesAreStale
        expr: time() - max by (job) (penstock_sample_timestamp_seconds) > 300
        for: 1m
        labels: { severity: ticket }
        annotations:
          summary: No host has read the queue for five minutes, so the other alerts may be wrong.
