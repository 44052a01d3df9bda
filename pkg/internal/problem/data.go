package problem

// The problems of the database's size.
var (
	NoSpace = declare(Kind{
		Code: "NoSpace", Alert: "EtcdpivotNoSpace", Passes: true,
		Cause: "The database has reached its quota, so etcd refuses writes. etcdpivot compacts, defragments and lifts the alarm.",
		Cure:  `wait for the repair; if it takes over a few minutes, read what it waits for in "etcdpivot status"`,
	})
	QuotaFull = declare(Kind{
		Code: "QuotaFull", Alert: "EtcdpivotNoSpace",
		Cause: "Live data fills the quota, so no repair can free room.",
		Cure:  `raise storage.quota with "etcdpivot apply", or delete keys; see "Quota full" in docs/operate/operations.md`,
	})
	MaintenanceOff = declare(Kind{
		Code: "MaintenanceOff", Alert: "EtcdpivotNoSpace",
		Cause: "The quota is full, and the config turns compaction or defragmentation off.",
		Cure:  `run "etcdpivot defrag", or raise storage.quota with "etcdpivot apply"`,
	})
	PauseNeeded = declare(Kind{
		Code: "PauseNeeded", Alert: "EtcdpivotNoSpace",
		Cause: "The repair must take a member out of service, and too few voters would remain.",
		Cure: `accept a pause with "etcdpivot defrag --yes", or with --yes on an apply that raises storage.quota; ` +
			`see "Quota full with a node dead" in docs/operate/operations.md`,
	})
	QuotaNearlyFull = declare(Kind{
		Code: "QuotaNearlyFull", Alert: "EtcdpivotQuotaNearlyFull",
		Cause: "The database is close to its quota. `doctor` names the resources that hold the space. " +
			"If much less is in use than the file's size, `status` says what delays the defragmentation.",
		Cure: `delete objects that you do not need, or raise storage.quota with "etcdpivot apply"`,
	})
	_ = declare(Kind{
		Code: "QuotaFullSoon", Alert: "EtcdpivotQuotaFullSoon",
		Cause: "At its present growth, the data fills the quota within four hours. `doctor` names the resources that hold it.",
		Cure:  "stop whatever creates them, which is often a CronJob or a controller in a loop, or raise storage.quota",
	})
	_ = declare(Kind{
		Code: "NobodyCompacts", Alert: "EtcdpivotNobodyCompacts",
		Cause: "etcd holds over 200,000 revisions, and none has been compacted for two hours.",
		Cure: `run "etcdpivot defrag", and turn compaction on in maintenance.compaction.mode or in kube-apiserver; ` +
			"if you keep that much history on purpose, raise the rule's thresholds",
	})
	NoRoomForCopy = declare(Kind{
		Code: "NoRoomForCopy", Alert: "EtcdpivotDiskTooSmallToDefragment",
		Cause: "The disk cannot hold a copy of the data, which a defragmentation or a repair needs. " +
			"Until it can, etcdpivot cannot lift a NOSPACE alarm. Snapshots and data that was set aside may take the room.",
		Cure: "make room there",
	})
	UsageUnknown = declare(Kind{
		Code:  "UsageUnknown",
		Cause: "A member did not say in time what holds its space.",
		Cure:  "run doctor again when it is less busy",
	})
)

// The problems of the members' data.
var (
	Corrupt = declare(Kind{
		Code: "Corrupt", Alert: "EtcdpivotCorrupt", Passes: true,
		Cause: "etcd refuses writes, because it has found that the members' data differs. " +
			"etcdpivot lifts the alarm once a majority of the voters agrees.",
		Cure: `if this lasts, see "Corrupt data" in docs/operate/recovery.md`,
	})
	DataDiffers = declare(Kind{
		Code: "DataDiffers", Alert: "EtcdpivotDataDiffers", Passes: true,
		Cause: "A member's data differs from the majority's. It serves no client, and etcdpivot replaces it.",
		Cure:  `check that host's disk and memory; if this lasts, see "Corrupt data" in docs/operate/recovery.md`,
	})
	DataDisputed = declare(Kind{
		Code: "DataDisputed", Alert: "EtcdpivotDataDiffers",
		Cause: "The members' data differs, and no majority says whose is right.",
		Cure:  `bring {any voter that is down} back, or decide which member to keep; see "Corrupt data" in docs/operate/recovery.md`,
	})
	DamagedTwice = declare(Kind{
		Code: "DamagedTwice", Alert: "EtcdpivotDataDiffers",
		Cause: "One host's data has been damaged twice, so suspect its disk or its memory.",
		Cure:  `replace the machine, or to give it another member, run "etcdctl member remove {ID}"`,
	})
	DamagedInUpgrade = declare(Kind{
		Code: "DamagedInUpgrade", Alert: "EtcdpivotDataDiffers",
		Cause: "A member's data differs while the nodes run different releases, and either release may be at fault.",
		Cure:  `finish or undo the upgrade, or run "etcdctl member remove {ID}"`,
	})
	_ = declare(Kind{
		Code: "DataWasDamaged", Alert: "EtcdpivotDataWasDamaged",
		Cause: "The host's data differed from the majority's within the last day. A client may have read a wrong value and written it back.",
		Cure:  `check the host's disk and memory, and the keys that "etcdpivot status" names`,
	})
	DataSetAside = declare(Kind{
		Code:  "DataSetAside",
		Cause: "The host has set data aside that a person should look at.",
		Cure:  "delete that once you no longer need it",
	})
)

// The problems of backups.
var (
	BackupFailing = declare(Kind{
		Code: "BackupFailing", Alert: "EtcdpivotBackupFailing",
		Cause: "A node cannot save or copy a snapshot. Rollouts wait for one.",
		Cure:  `check the store's free space, permissions, address and credentials, and try it with "etcdpivot snapshot save"`,
	})
	BackupMissing = declare(Kind{
		Code: "BackupMissing", Alert: "EtcdpivotBackupFailing", Passes: true,
		Cause: "No store holds a snapshot of the cluster's present data.",
		Cure:  "wait for a node to take a new snapshot; if this lasts or comes again, find out what deletes files in the backup store",
	})
	BackupOverdue = declare(Kind{
		Code: "BackupOverdue", Alert: "EtcdpivotBackupFailing",
		Cause: "A scheduled time has passed without a snapshot.",
		Cure:  `solve the other problems that "etcdpivot status" shows, because a snapshot needs a healthy member`,
	})
	DrillFailed = declare(Kind{
		Code: "DrillFailed", Alert: "EtcdpivotBackupFailing",
		Cause: "A drill could not restore the newest backup.",
		Cure:  `check that backup with "etcdpivot snapshot verify", and the free space on {HOST}`,
	})
	_ = declare(Kind{
		Code: "BackupTooOld", Alert: "EtcdpivotBackupTooOld",
		Cause: "The newest snapshot that the nodes have taken is over 25 hours old. One from `etcdpivot snapshot save` does not count.",
		Cure:  "check backup.schedule, and if it runs less often than daily, raise the rule's threshold",
	})
	ArchiveFailing = declare(Kind{
		Code: "ArchiveFailing", Alert: "EtcdpivotArchiveBehind",
		Cause: "The leader cannot write the archive.",
		Cure:  "repair the backup store, and the archive catches up by itself",
	})
	ArchiveGap = declare(Kind{
		Code: "ArchiveGap", Alert: "EtcdpivotArchiveBehind", Passes: true,
		Cause: "The archive has a gap, and starts again from the next snapshot.",
		Cure:  "wait for a node to take that snapshot",
	})
	_ = declare(Kind{
		Code: "BackupNeverTaken", Alert: "EtcdpivotBackupNeverTaken",
		Cause: "Backups are on, but for 25 hours no host has reported a snapshot. They begin only when the install is complete.",
		Cure:  "check backup.schedule and the stage; if something else takes your snapshots, set backup.enabled to false",
	})
	BackupsOff = declare(Kind{
		Code:  "BackupsOff",
		Cause: "The nodes take no snapshots.",
		Cure:  "set backup.enabled, unless something else takes them",
	})
	BackupUnpruned = declare(Kind{
		Code:  "BackupUnpruned",
		Cause: "Old snapshots could not be deleted.",
		Cure:  "if the store forbids deleting, give it a lifecycle rule",
	})
	BackupMisdated = declare(Kind{
		Code:  "BackupMisdated",
		Cause: "A snapshot is dated in the future.",
		Cure:  "rename or remove it",
	})
	BackupDamaged = declare(Kind{
		Code:  "BackupDamaged",
		Cause: "A stored snapshot is damaged.",
		Cure:  "check the store's disk",
	})
	OtherBackups = declare(Kind{
		Code:  "OtherBackups",
		Cause: "The store holds backups of another cluster, which the nodes never prune.",
		Cure:  "delete those once you no longer need them",
	})
	BackupHistoryShed = declare(Kind{
		Code:  "BackupHistoryShed",
		Cause: "Backups were pruned early, to keep room on the disk.",
		Cure:  "make room, or put backup.store elsewhere",
	})
)
