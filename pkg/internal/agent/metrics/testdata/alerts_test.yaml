# Cases for "promtool test rules". Each has a time at which its alert must be quiet, and one at which it must fire.
rule_files: [../../../../../bindata/monitoring/alerts.yaml]
tests:
  - name: one host that is cut off is no lost quorum
    interval: 1m
    input_series:
      - {series: 'etcdpivot_condition{job="etcd",instance="a",type="Available",status="True"}', values: 0x20}
      - {series: 'etcdpivot_condition{job="etcd",instance="b",type="Available",status="True"}', values: 1x9 0x10}
    alert_rule_test:
      - {alertname: EtcdpivotNoQuorum, eval_time: 9m}
      - alertname: EtcdpivotNoQuorum
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: etcd}
            exp_annotations:
              summary: etcd has no quorum, or no member that serves.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotnoquorum

  - name: a restart is not worth an alert
    interval: 1m
    input_series:
      - {series: 'etcdpivot_condition{job="etcd",instance="a",type="Degraded",status="True"}', values: 1x2 0x2 1x10}
    alert_rule_test:
      - {alertname: EtcdpivotDegraded, eval_time: 8m}
      - alertname: EtcdpivotDegraded
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd}
            exp_annotations:
              summary: A member is down, slow or missing, a port is blocked, or an alarm is active.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotdegraded

  - name: only our own targets count, even when all are down
    interval: 1m
    input_series:
      - {series: 'up{job="etcd",instance="a"}', values: 1 0x60}
      - {series: 'etcdpivot_build_info{job="etcd",instance="a"}', values: 1 stale}
      - {series: 'up{job="other",instance="b"}', values: 0x60}
    alert_rule_test:
      - {alertname: EtcdpivotAgentDown, eval_time: 5m}
      - alertname: EtcdpivotAgentDown
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd, instance: a}
            exp_annotations:
              summary: "The agent at a cannot be scraped."
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotagentdown

  - name: an install has an hour
    interval: 1m
    input_series:
      - {series: 'etcdpivot_stage{job="etcd",instance="a",stage="Complete"}', values: 0x70}
      - {series: 'etcdpivot_stage{job="other",instance="a",stage="Complete"}', values: 1x70}
    alert_rule_test:
      - {alertname: EtcdpivotInstallStuck, eval_time: 59m}
      - alertname: EtcdpivotInstallStuck
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd}
            exp_annotations:
              summary: The install has not completed in an hour.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotinstallstuck

  - name: publishing that is off, or out of sight for one host, is no failure
    interval: 1m
    input_series:
      - {series: 'etcdpivot_condition{job="etcd",instance="a",type="Published",status="False"}', values: 0x19 1x20}
      - {series: 'etcdpivot_condition{job="etcd",instance="b",type="Published",status="Unknown"}', values: 1x40}
      - {series: 'etcdpivot_condition{job="off",instance="a",type="Published",status="False"}', values: 0x40}
    alert_rule_test:
      - {alertname: EtcdpivotNotPublished, eval_time: 34m}
      - alertname: EtcdpivotNotPublished
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd}
            exp_annotations:
              summary: The Endpoints of etcd are not kept up to date.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotnotpublished

  - name: a burst of refusals passes
    interval: 1m
    input_series:
      - {series: 'etcdpivot_step_duration_seconds_count{job="etcd",instance="a",step="Remove",result="NotYet"}', values: 0 20x28 20+7x30}
      - {series: 'etcdpivot_step_duration_seconds_count{job="etcd",instance="a",step="Share",result="Done"}', values: 0+9x60}
    alert_rule_test:
      - {alertname: EtcdpivotStepsFailing, eval_time: 29m}
      - alertname: EtcdpivotStepsFailing
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd, step: Remove}
            exp_annotations:
              summary: "Steps of kind Remove keep failing."
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotstepsfailing

  - name: a rollback is told at once
    interval: 1m
    input_series:
      - {series: 'etcdpivot_rolled_back{job="etcd",instance="a"}', values: 0 1}
    alert_rule_test:
      - {alertname: EtcdpivotRolloutRolledBack, eval_time: 0m}
      - alertname: EtcdpivotRolloutRolledBack
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd}
            exp_annotations:
              summary: A new image failed on a node, and was rolled back.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotrolloutrolledback

  - name: a rollback is not also stuck
    interval: 1m
    input_series:
      - {series: 'etcdpivot_condition{job="etcd",instance="a",type="UpToDate",status="False"}', values: 1x70}
      - {series: 'etcdpivot_rolled_back{job="etcd",instance="a"}', values: 0x70}
      - {series: 'etcdpivot_condition{job="other",instance="a",type="UpToDate",status="False"}', values: 1x70}
      - {series: 'etcdpivot_rolled_back{job="other",instance="a"}', values: 1x70}
    alert_rule_test:
      - {alertname: EtcdpivotRolloutStuck, eval_time: 59m}
      - alertname: EtcdpivotRolloutStuck
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd}
            exp_annotations:
              summary: A rollout, a change of members, an adoption or an ejection has not ended in an hour.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotrolloutstuck

  - name: the file counts from 80%
    interval: 1m
    input_series:
      - {series: 'etcdpivot_db_size_bytes{job="etcd",instance="a"}', values: 80x14 85x15}
      - {series: 'etcdpivot_db_quota_bytes{job="etcd",instance="a"}', values: 100x30}
    alert_rule_test:
      - {alertname: EtcdpivotQuotaNearlyFull, eval_time: 24m}
      - alertname: EtcdpivotQuotaNearlyFull
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd, instance: a}
            exp_annotations:
              summary: "The database at a takes 85% of its quota."
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotquotanearlyfull

  - name: growth must outlast a compaction
    interval: 1m
    input_series:
      - {series: 'etcdpivot_db_full_in_seconds{job="etcd",instance="a"}', values: 9000x29 90000 9000x40}
    alert_rule_test:
      - {alertname: EtcdpivotQuotaFullSoon, eval_time: 60m}
      - alertname: EtcdpivotQuotaFullSoon
        eval_time: 66m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd, instance: a}
            exp_annotations:
              summary: "At its present growth, the database at a fills its quota within four hours."
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotquotafullsoon

  - name: an alarm that is cured at once wakes nobody
    interval: 1m
    input_series:
      - {series: 'etcdpivot_alarm{job="etcd",instance="a",type="NOSPACE"}', values: 1 1 0 1x5}
    alert_rule_test:
      - {alertname: EtcdpivotNoSpace, eval_time: 4m}
      - alertname: EtcdpivotNoSpace
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: etcd}
            exp_annotations:
              summary: etcd refuses writes, for its quota is full.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotnospace

  - name: corruption is told at once
    interval: 1m
    input_series:
      - {series: 'etcdpivot_alarm{job="etcd",instance="a",type="CORRUPT"}', values: 0 1}
      - {series: 'etcdpivot_alarm{job="etcd",instance="a",type="NOSPACE"}', values: 1 1}
    alert_rule_test:
      - {alertname: EtcdpivotCorrupt, eval_time: 0m}
      - alertname: EtcdpivotCorrupt
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, job: etcd}
            exp_annotations:
              summary: etcd refuses writes, for the data of its members differs.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotcorrupt

  - name: a difference that lasts needs a person
    interval: 1m
    input_series:
      - {series: 'etcdpivot_data_difference_timestamp_seconds{job="etcd",instance="a",host="cp-2",state="Disputed"}', values: 1x20}
      - {series: 'etcdpivot_data_difference_timestamp_seconds{job="etcd",instance="a",host="cp-3",state="Outvoted"}', values: 0x20}
    alert_rule_test:
      - {alertname: EtcdpivotDataDiffers, eval_time: 9m}
      - {alertname: EtcdpivotDataWasDamaged, eval_time: 10m}
      - alertname: EtcdpivotDataDiffers
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: etcd, host: cp-2}
            exp_annotations:
              summary: The data of cp-2 differs from another member's, and has not been repaired.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotdatadiffers

  - name: a repair is reported for a day
    interval: 1m
    input_series:
      - {series: 'etcdpivot_data_difference_timestamp_seconds{job="etcd",instance="a",host="cp-2",state="Replaced"}', values: 1x1450}
    alert_rule_test:
      - {alertname: EtcdpivotDataDiffers, eval_time: 15m}
      - {alertname: EtcdpivotDataWasDamaged, eval_time: 24h1m}
      - alertname: EtcdpivotDataWasDamaged
        eval_time: 23h59m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd, host: cp-2}
            exp_annotations:
              summary: The data of cp-2 was found damaged within the last day.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotdatawasdamaged

  - name: an idle cluster needs no compaction
    interval: 1m
    input_series:
      - {series: 'etcdpivot_compaction_lag_seconds{job="etcd",instance="a"}', values: 9000+60x40}
      - {series: 'etcdpivot_compaction_lag_revisions{job="etcd",instance="a"}', values: 2x19 300000x20}
    alert_rule_test:
      - {alertname: EtcdpivotNobodyCompacts, eval_time: 29m}
      - alertname: EtcdpivotNobodyCompacts
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd}
            exp_annotations:
              summary: Nobody has compacted etcd's history for two hours.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotnobodycompacts

  - name: the disk must hold the copy
    interval: 1m
    input_series:
      - {series: 'etcdpivot_disk_free_bytes{job="etcd",instance="a"}', values: 500x19 499x20}
      - {series: 'etcdpivot_defrag_needs_bytes{job="etcd",instance="a"}', values: 500x40}
    alert_rule_test:
      - {alertname: EtcdpivotDiskTooSmallToDefragment, eval_time: 34m}
      - alertname: EtcdpivotDiskTooSmallToDefragment
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd, instance: a}
            exp_annotations:
              summary: "The disk at a has no room for the copy that a defragmentation makes."
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotdisktoosmalltodefragment

  - name: a defragmentation fails some proofs
    interval: 1m
    input_series:
      - {series: 'etcdpivot_watch_lag_seconds{job="etcd",instance="a"}', values: 3 0.001x18 1x30}
    alert_rule_test:
      - {alertname: EtcdpivotWatchLag, eval_time: 19m}
      - alertname: EtcdpivotWatchLag
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd, instance: a}
            exp_annotations:
              summary: "Watches at a are slow to reach the newest revision."
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotwatchlag

  - name: another etcd is not ours to alert on
    interval: 1m
    input_series:
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="etcd",instance="a",le="0.064"}', values: 0+100x19 1990+90x30}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="etcd",instance="a",le="0.512"}', values: 0+100x50}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="etcd",instance="a",le="+Inf"}', values: 0+100x50}
      - {series: 'etcdpivot_build_info{job="etcd",instance="a"}', values: 1x50}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="other",instance="a",le="0.064"}', values: 0x50}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="other",instance="a",le="0.512"}', values: 0+100x50}
      - {series: 'etcd_disk_wal_fsync_duration_seconds_bucket{job="other",instance="a",le="+Inf"}', values: 0+100x50}
    alert_rule_test:
      - {alertname: EtcdpivotSlowFsync, eval_time: 19m}
      - alertname: EtcdpivotSlowFsync
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd, instance: a}
            exp_annotations:
              summary: "One in a hundred writes to the log at a takes over 100 ms."
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotslowfsync

  - name: a leaf of four hours is overdue after three
    interval: 1m
    input_series:
      - {series: 'etcdpivot_certificate_expiry_timestamp_seconds{job="etcd",instance="a",certificate="host"}', values: 14400x200}
      - {series: 'etcdpivot_certificate_lifetime_seconds{job="etcd",instance="a",certificate="host"}', values: 14400x200}
      - {series: 'etcdpivot_certificate_expiry_timestamp_seconds{job="etcd",instance="a",certificate="apiserver-client"}', values: 14400x160 24000x40}
      - {series: 'etcdpivot_certificate_lifetime_seconds{job="etcd",instance="a",certificate="apiserver-client"}', values: 14400x200}
    alert_rule_test:
      - {alertname: EtcdpivotCertificateNotRenewed, eval_time: 180m}
      - alertname: EtcdpivotCertificateNotRenewed
        eval_time: 190m
        exp_alerts:
          - exp_labels: {severity: critical, job: etcd, instance: a, certificate: host}
            exp_annotations:
              summary: "The host certificate at a was not renewed when it was due."
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotcertificatenotrenewed

  - name: a year is warning for the root, and the life of a leaf
    interval: 1m
    input_series:
      - {series: 'etcdpivot_certificate_expiry_timestamp_seconds{job="etcd",instance="a",certificate="root"}', values: 31536600x20}
      - {series: 'etcdpivot_certificate_expiry_timestamp_seconds{job="etcd",instance="a",certificate="host"}', values: 3000000x20}
    alert_rule_test:
      - {alertname: EtcdpivotAuthorityExpiresSoon, eval_time: 10m}
      - alertname: EtcdpivotAuthorityExpiresSoon
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd, instance: a, certificate: root}
            exp_annotations:
              summary: "The root certificate at a ends within a year."
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotauthorityexpiressoon

  - name: thirty days are warning for the publisher's certificate
    interval: 1m
    input_series:
      - {series: 'etcdpivot_certificate_expiry_timestamp_seconds{job="etcd",instance="a",certificate="publisher"}', values: 2592600x20}
      - {series: 'etcdpivot_certificate_expiry_timestamp_seconds{job="etcd",instance="a",certificate="host"}', values: 86400x20}
    alert_rule_test:
      - {alertname: EtcdpivotPublisherCertificateExpiresSoon, eval_time: 10m}
      - alertname: EtcdpivotPublisherCertificateExpiresSoon
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd, instance: a, certificate: publisher}
            exp_annotations:
              summary: "The client certificate of the kubeconfig at a ends within 30 days."
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotpublishercertificateexpiressoon

  - name: age matters only while backups are on
    interval: 1m
    input_series:
      - {series: 'etcdpivot_backup_age_seconds{job="etcd",instance="a"}', values: 89400+60x30}
      - {series: 'etcdpivot_condition{job="etcd",instance="a",type="BackedUp",status="True"}', values: 1x30}
      - {series: 'etcdpivot_backup_age_seconds{job="off",instance="a"}', values: 900000x30}
      - {series: 'etcdpivot_condition{job="off",instance="a",type="BackedUp",status="True"}', values: 0x30}
    alert_rule_test:
      - {alertname: EtcdpivotBackupTooOld, eval_time: 20m}
      - alertname: EtcdpivotBackupTooOld
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd}
            exp_annotations:
              summary: The newest snapshot is over a day old.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotbackuptooold

  - name: one failure is tried again
    interval: 1m
    input_series:
      - {series: 'etcdpivot_condition{job="etcd",instance="a",type="BackedUp",status="False"}', values: 1x4 0 1x40}
    alert_rule_test:
      - {alertname: EtcdpivotBackupFailing, eval_time: 35m}
      - alertname: EtcdpivotBackupFailing
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd}
            exp_annotations:
              summary: A snapshot, the archive or a drill is failing.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotbackupfailing

  - name: the archive falls behind
    interval: 1m
    input_series:
      - {series: 'etcdpivot_archive_unsaved_seconds{job="etcd",instance="a"}', values: 2x4 60+60x10}
    alert_rule_test:
      - {alertname: EtcdpivotArchiveBehind, eval_time: 8m}
      - alertname: EtcdpivotArchiveBehind
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd}
            exp_annotations:
              summary: The changes of the last 6m 0s would be lost with the cluster.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotarchivebehind

  - name: a daily schedule has its day
    interval: 1m
    input_series:
      - {series: 'etcdpivot_condition{job="etcd",instance="a",type="BackedUp",status="Unknown"}', values: 1x1510}
    alert_rule_test:
      - {alertname: EtcdpivotBackupNeverTaken, eval_time: 24h}
      - alertname: EtcdpivotBackupNeverTaken
        eval_time: 25h
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd}
            exp_annotations:
              summary: No host has taken a snapshot yet.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotbackupnevertaken

  - name: a cordoned host may be off until its cordon ends
    interval: 1m
    input_series:
      - {series: 'etcdpivot_condition{job="etcd",instance="a",type="Degraded",status="True"}', values: 1x40}
      - {series: 'etcdpivot_planned_outage{job="etcd",instance="a"}', values: 1x29 0x10}
    alert_rule_test:
      - {alertname: EtcdpivotDegraded, eval_time: 34m}
      - alertname: EtcdpivotDegraded
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd}
            exp_annotations:
              summary: A member is down, slow or missing, a port is blocked, or an alarm is active.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotdegraded

  - name: a cordon excuses no second target
    interval: 1m
    input_series:
      - {series: 'etcdpivot_build_info{job="etcd",instance="a"}', values: 1x30}
      - {series: 'etcdpivot_planned_outage{job="etcd",instance="a"}', values: 1x30}
      - {series: 'up{job="etcd",instance="b"}', values: 0x30}
      - {series: 'up{job="etcd",instance="c"}', values: 1x19 0x10}
    alert_rule_test:
      - {alertname: EtcdpivotAgentDown, eval_time: 24m}
      - alertname: EtcdpivotAgentDown
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd, instance: b}
            exp_annotations:
              summary: "The agent at b cannot be scraped."
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotagentdown
          - exp_labels: {severity: warning, job: etcd, instance: c}
            exp_annotations:
              summary: "The agent at c cannot be scraped."
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotagentdown

  - name: each node of a round of reboots has its own two hours
    interval: 1m
    input_series:
      - {series: 'etcdpivot_cordoned{job="etcd",instance="a",host="cp-1"}', values: 1x89 0x130}
      - {series: 'etcdpivot_cordoned{job="etcd",instance="a",host="cp-2"}', values: 0x89 1x130}
    alert_rule_test:
      - {alertname: EtcdpivotCordonHeld, eval_time: 209m}
      - alertname: EtcdpivotCordonHeld
        eval_time: 210m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd, host: cp-2}
            exp_annotations:
              summary: "cp-2 has been cordoned for two hours."
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotcordonheld

  - name: a replacement has six hours
    interval: 1m
    input_series:
      - {series: 'etcdpivot_standby{job="etcd",instance="a",host="cp-1"}', values: 0x370}
      - {series: 'etcdpivot_standby{job="etcd",instance="a",host="m-1"}', values: 1x370}
    alert_rule_test:
      - {alertname: EtcdpivotStandbyWaiting, eval_time: 359m}
      - alertname: EtcdpivotStandbyWaiting
        eval_time: 6h
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd, host: m-1}
            exp_annotations:
              summary: "m-1 has waited six hours for a node to leave."
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotstandbywaiting

  - name: the two stages of a rotation share one day
    interval: 1m
    input_series:
      - {series: 'etcdpivot_root_rotation{job="etcd",instance="a",stage="Prepared"}', values: 1x699 0x750}
      - {series: 'etcdpivot_root_rotation{job="etcd",instance="a",stage="Switched"}', values: 0x699 1x750}
    alert_rule_test:
      - {alertname: EtcdpivotRootRotationUnfinished, eval_time: 23h}
      - alertname: EtcdpivotRootRotationUnfinished
        eval_time: 24h
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd}
            exp_annotations:
              summary: The replacement of the root CA began a day ago, and has not been finished.
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotrootrotationunfinished

  - name: a burst of refused certificates passes, and a client that keeps trying does not
    interval: 1m
    input_series:
      - {series: 'etcdpivot_refused_certificates_total{job="etcd",instance="a",port="client"}', values: 0 20x28 20+1x30}
    alert_rule_test:
      - {alertname: EtcdpivotCertificatesRefused, eval_time: 17m}
      - alertname: EtcdpivotCertificatesRefused
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, job: etcd, port: client}
            exp_annotations:
              summary: "The client port keeps refusing a certificate."
              runbook_url: https://github.com/etcdpivot/etcdpivot/blob/main/docs/monitoring.md#etcdpivotcertificatesrefused
