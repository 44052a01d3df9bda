apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: etcdpivot
spec:
  # Each alert links to the section of its name in etcdpivot's docs/monitoring.md.
  # The rules take one scrape job to be one cluster. Every host reports the cluster's state, so those rules drop the instance.
  groups:
    - name: etcdpivot.cluster
      rules:
        - alert: EtcdpivotNoQuorum
          # A host that is cut off sees no quorum either, so one that does see it is believed.
          expr: max by (job) (etcdpivot_condition{type="Available",status="True"}) == 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: etcd has no quorum, or no member that serves.
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotnoquorum
        - alert: EtcdpivotDegraded
          expr: max by (job) (etcdpivot_condition{type="Degraded",status="True"}) == 1 unless max by (job) (etcdpivot_planned_outage) == 1
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: A member is down, slow or missing, a port is blocked, or an alarm is active.
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotdegraded
        - alert: EtcdpivotAgentDown
          # The build info finds the jobs that are ours, whatever they are called. A cordon excuses one target, but not two.
          expr: >-
            up == 0 and on (job) max_over_time(etcdpivot_build_info[7d])
            unless on (job) (max by (job) (etcdpivot_planned_outage) == 1 and count by (job) (up == 0) == 1)
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: "The agent at {{ $labels.instance }} cannot be scraped."
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotagentdown
        - alert: EtcdpivotInstallStuck
          expr: max by (job) (etcdpivot_stage{stage="Complete"}) == 0
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: The install has not completed in an hour.
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotinstallstuck
        - alert: EtcdpivotNotPublished
          expr: min by (job) (max by (job, instance) (etcdpivot_condition{type="Published",status!="True"})) == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The Endpoints of etcd are not kept up to date.
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotnotpublished
        - alert: EtcdpivotStepsFailing
          # A step that etcd puts off for some seconds is no failure, so it takes several, and for long.
          expr: sum by (job, step) (increase(etcdpivot_step_duration_seconds_count{result!="Done"}[5m])) > 3
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "Steps of kind {{ $labels.step }} keep failing."
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotstepsfailing
        - alert: EtcdpivotRolloutRolledBack
          expr: max by (job) (etcdpivot_rolled_back) == 1
          labels: {severity: warning}
          annotations:
            summary: A new image failed on a node, and was rolled back.
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotrolloutrolledback
        - alert: EtcdpivotRolloutStuck
          expr: max by (job) (etcdpivot_condition{type="UpToDate",status="False"}) == 1 unless max by (job) (etcdpivot_rolled_back) == 1
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: A rollout, a change of members, an adoption or an ejection has not ended in an hour.
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotrolloutstuck
        - alert: EtcdpivotCordonHeld
          # The host label starts the wait anew for each node of a round of reboots.
          expr: max by (job, host) (etcdpivot_cordoned) == 1
          for: 2h
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.host }} has been cordoned for two hours."
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotcordonheld
        - alert: EtcdpivotStandbyWaiting
          expr: max by (job, host) (etcdpivot_standby) == 1
          for: 6h
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.host }} has waited six hours for a node to leave."
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotstandbywaiting

    - name: etcdpivot.database
      rules:
        - alert: EtcdpivotQuotaNearlyFull
          expr: etcdpivot_db_size_bytes / etcdpivot_db_quota_bytes > 0.8
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "The database at {{ $labels.instance }} takes {{ $value | humanizePercentage }} of its quota."
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotquotanearlyfull
        - alert: EtcdpivotQuotaFullSoon
          expr: etcdpivot_db_full_in_seconds < 4 * 3600
          # Longer than the saw-tooth between two compactions.
          for: 35m
          labels: {severity: warning}
          annotations:
            summary: "At its present growth, the database at {{ $labels.instance }} fills its quota within four hours."
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotquotafullsoon
        - alert: EtcdpivotNoSpace
          expr: max by (job) (etcdpivot_alarm{type="NOSPACE"}) == 1
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: etcd refuses writes, for its quota is full.
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotnospace
        - alert: EtcdpivotCorrupt
          expr: max by (job) (etcdpivot_alarm{type="CORRUPT"}) == 1
          labels: {severity: critical}
          annotations:
            summary: etcd refuses writes, for the data of its members differs.
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotcorrupt
        - alert: EtcdpivotDataDiffers
          expr: max by (job, host) (etcdpivot_data_difference_timestamp_seconds{state!="Replaced"}) > 0
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: "The data of {{ $labels.host }} differs from another member's, and has not been repaired."
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotdatadiffers
        - alert: EtcdpivotDataWasDamaged
          expr: time() - max by (job, host) (etcdpivot_data_difference_timestamp_seconds{state!="Disputed"} > 0) < 24 * 3600
          labels: {severity: warning}
          annotations:
            summary: "The data of {{ $labels.host }} was found damaged within the last day."
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotdatawasdamaged
        - alert: EtcdpivotNobodyCompacts
          # History that is old but does not grow does no harm.
          expr: max by (job) (etcdpivot_compaction_lag_seconds > 2 * 3600 and etcdpivot_compaction_lag_revisions > 200000)
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Nobody has compacted etcd's history for two hours.
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotnobodycompacts
        - alert: EtcdpivotDiskTooSmallToDefragment
          expr: etcdpivot_disk_free_bytes < etcdpivot_defrag_needs_bytes
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "The disk at {{ $labels.instance }} has no room for the copy that a defragmentation makes."
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotdisktoosmalltodefragment
        - alert: EtcdpivotWatchLag
          expr: avg_over_time(etcdpivot_watch_lag_seconds[5m]) > 0.5
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "Watches at {{ $labels.instance }} are slow to reach the newest revision."
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotwatchlag
        - alert: EtcdpivotSlowFsync
          expr: >-
            histogram_quantile(0.99, sum by (job, instance, le) (rate(etcd_disk_wal_fsync_duration_seconds_bucket[5m]))) > 0.1
            and on (job, instance) etcdpivot_build_info
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "One in a hundred writes to the log at {{ $labels.instance }} takes over 100 ms."
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotslowfsync

    - name: etcdpivot.upkeep
      rules:
        - alert: EtcdpivotCertificateNotRenewed
          # Renewal is due with a third of the life left, whatever certificates.lifetime is.
          expr: >-
            etcdpivot_certificate_expiry_timestamp_seconds{certificate=~"host|apiserver-client"} - time()
            < etcdpivot_certificate_lifetime_seconds / 4
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "The {{ $labels.certificate }} certificate at {{ $labels.instance }} was not renewed when it was due."
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotcertificatenotrenewed
        - alert: EtcdpivotAuthorityExpiresSoon
          expr: etcdpivot_certificate_expiry_timestamp_seconds{certificate=~"root|issuer"} - time() < 365 * 86400
          labels: {severity: warning}
          annotations:
            summary: "The {{ $labels.certificate }} certificate at {{ $labels.instance }} ends within a year."
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotauthorityexpiressoon
        - alert: EtcdpivotRootRotationUnfinished
          expr: max by (job) (etcdpivot_root_rotation) == 1
          for: 24h
          labels: {severity: warning}
          annotations:
            summary: The replacement of the root CA began a day ago, and has not been finished.
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotrootrotationunfinished
        - alert: EtcdpivotCertificatesRefused
          # The range is longer than the two minutes that gRPC waits between attempts.
          expr: sum by (job, port) (increase(etcdpivot_refused_certificates_total[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: "The {{ $labels.port }} port keeps refusing a certificate."
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotcertificatesrefused
        - alert: EtcdpivotPublisherCertificateExpiresSoon
          expr: etcdpivot_certificate_expiry_timestamp_seconds{certificate="publisher"} - time() < 30 * 86400
          labels: {severity: warning}
          annotations:
            summary: "The client certificate of the kubeconfig at {{ $labels.instance }} ends within 30 days."
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotpublishercertificateexpiressoon
        - alert: EtcdpivotBackupTooOld
          # BackedUp is all 0 when backups are off.
          expr: min by (job) (etcdpivot_backup_age_seconds) > 25 * 3600 and max by (job) (etcdpivot_condition{type="BackedUp"}) == 1
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The newest snapshot is over a day old.
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotbackuptooold
        - alert: EtcdpivotBackupFailing
          expr: max by (job) (etcdpivot_condition{type="BackedUp",status="False"}) == 1
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: A snapshot, the archive or a drill is failing.
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotbackupfailing
        - alert: EtcdpivotArchiveBehind
          expr: max by (job) (etcdpivot_archive_unsaved_seconds) > 2 * 60
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: 'The changes of the last {{ $value | humanizeDuration }} would be lost with the cluster.'
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotarchivebehind
        - alert: EtcdpivotBackupNeverTaken
          expr: min by (job) (etcdpivot_condition{type="BackedUp",status="Unknown"}) == 1
          for: 25h
          labels: {severity: warning}
          annotations:
            summary: No host has taken a snapshot yet.
            runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotbackupnevertaken
