package problem

// The problems of a machine's disk, clock and network.
var (
	SlowFsync = declare(Kind{
		Code: "SlowFsync", Alert: "EtcdpivotSlowFsync",
		Cause: "The disk is slow to sync. Every write waits for it, and long waits cause elections.",
		Cure:  "put storage.dataDir or storage.walDir on an SSD that nothing else keeps busy, or else set etcd.timing to Slow",
	})
	_ = declare(Kind{
		Code: "WatchLag", Alert: "EtcdpivotWatchLag",
		Cause: "Watches on the member take over half a second to catch up. " +
			"At three seconds, kube-apiserver stops waiting for its cache and lists from etcd, which costs both of them memory.",
		Cure: "look for a slow disk, a starved CPU or a slow link to the leader",
	})
	_ = declare(Kind{
		Code: "MetricsUnreachable", Alert: "EtcdpivotAgentDown",
		Cause: "Prometheus cannot reach a host's metrics port.",
		Cure: `run "etcdpivot status", and follow its cure for that host; if it shows no problem, check metrics.expose and the firewall, ` +
			"and remove hosts that have left from the scrape targets",
	})
	DiskFull = declare(Kind{
		Code:  "DiskFull",
		Cause: "etcd's disk is almost full.",
		Cure:  "make room now",
	})
	DiskTooSmall = declare(Kind{
		Code:  "DiskTooSmall",
		Cause: "The disk could not hold a full database and its copy.",
		Cure:  "make room, or lower storage.quota",
	})
	DiskUnusable = declare(Kind{
		Code:  "DiskUnusable",
		Cause: "A file or directory cannot be read or written.",
		Cure:  "check its permissions and its disk",
	})
	CheckHangs = declare(Kind{
		Code:  "CheckHangs",
		Cause: "A check of `doctor` did not finish.",
		Cure:  "look for a hung disk or network file system under the paths in the config",
	})
	ClockWrong = declare(Kind{
		Code:  "ClockWrong",
		Cause: "The hosts' clocks differ by more than a second.",
		Cure:  "set the clock, and run a time service such as chrony on every host",
	})
	AddressMissing = declare(Kind{
		Code:  "AddressMissing",
		Cause: "The machine lacks the address that it should use.",
		Cure: "bring its network up, check that the bundle is this host's, or apply a config with its new address; " +
			`if most nodes have new addresses, see "New addresses" in docs/operate/recovery.md`,
	})
	AddressUnstable = declare(Kind{
		Code:  "AddressUnstable",
		Cause: "The host's address is tentative, temporary or deprecated.",
		Cure:  "check that its link is up, or give the host a stable address and apply a config that names it",
	})
	PortTaken = declare(Kind{
		Code:  "PortTaken",
		Cause: "A port cannot be opened.",
		Cure:  "unless etcdpivot holds it, stop the program that does (ss -ltnp names it), or change {the port in the config}",
	})
	ExtraAddressUnbound = declare(Kind{
		Code:  "ExtraAddressUnbound",
		Cause: "The member cannot listen on one of `clientPort.extraAddresses`.",
		Cure:  "stop the program that holds it or correct the address, and restart the member, or take the address out",
	})
	NoAgent = declare(Kind{
		Code:  "NoAgent",
		Cause: "No agent answers a command.",
		Cure:  "check that etcdpivot runs on the hosts, and that this bundle is theirs, or name another host with --join",
	})
)

// The problems of what is installed on a machine.
var (
	BundleDamaged = declare(Kind{
		Code:  "BundleDamaged",
		Cause: "A file of the bundle is missing or damaged.",
		Cure:  "copy it from the rendered bundle again",
	})
	BundleUnwritable = declare(Kind{
		Code:  "BundleUnwritable",
		Cause: "The agent cannot save its state in the bundle.",
		Cure:  "make that disk writable, with room",
	})
	OtherBundleRuns = declare(Kind{
		Code:  "OtherBundleRuns",
		Cause: "The machine's pods or units run another bundle.",
		Cure:  "a host runs one cluster, so use another host, or if that cluster is no longer wanted, remove its pods or units and run install again",
	})
	OtherBundleInstalled = declare(Kind{
		Code:  "OtherBundleInstalled",
		Cause: "`paths.assets` holds the bundle of another host or cluster.",
		Cure: `nothing was changed. If that is no longer wanted, run "etcdpivot uninstall", ` +
			"or stop its pods or units and move the directory away, and then run install again",
	})
	BundleOutdated = declare(Kind{
		Code:  "BundleOutdated",
		Cause: "A newer bundle is installed, and has revoked this one.",
		Cure:  "use the newer one",
	})
	WorkloadMissing = declare(Kind{
		Code:  "WorkloadMissing",
		Cause: "A pod's manifest or a unit's file is missing.",
		Cure:  `unless you start etcdpivot yourself, run "etcdpivot install" on this host, which writes it again`,
	})
	RivalManifest = declare(Kind{
		Code:  "RivalManifest",
		Cause: "Another manifest runs etcd, or defines one of etcdpivot's pods.",
		Cure:  "move it out of {the manifests' directory}, where the kubelet loads every file whatever its name ends in",
	})
	UnsoundEtcd = declare(Kind{
		Code:  "UnsoundEtcd",
		Cause: "The client port is served by an etcd whose watch progress is unsound.",
		Cure:  "stop that etcd; versions from 3.4.31 and 3.5.13 on are sound",
	})
	ImageUnpinned = declare(Kind{
		Code:  "ImageUnpinned",
		Cause: "No registry serves the image, and the kubelet may delete it.",
		Cure:  `run "{the command that pins it}"`,
	})
	ImageMissing = declare(Kind{
		Code:  "ImageMissing",
		Cause: "containerd lacks the image, and no registry serves it.",
		Cure:  `import the archive of "etcdpivot image save", and run "{the command that pins it}"`,
	})
	CannotPin = declare(Kind{
		Code:  "CannotPin",
		Cause: "containerd does not answer, or is too old to pin an image.",
		Cure:  "run containerd {of a version that can}, pin the image in another runtime (CRI-O has pinned_images), or put it in a registry",
	})
)
