package problem

// The problems of the quorum.
var (
	NoQuorum = declare(Kind{
		Code: "NoQuorum", Alert: "EtcdpivotNoQuorum",
		Cause: "Too few voters run, so kube-apiserver can neither read nor write.",
		Cure:  `bring back the voters that are down, with their data; if too many have lost it, see "Lost quorum" in docs/operate/recovery.md`,
	})
	NoLeader = declare(Kind{
		Code: "NoLeader", Alert: "EtcdpivotNoQuorum", Passes: true,
		Cause: "Enough voters run, but they have not elected a leader.",
		Cure:  `if this lasts, run "etcdpivot doctor", which checks the links between them`,
	})
	Overloaded = declare(Kind{
		Code: "Overloaded", Alert: "EtcdpivotNoQuorum", Passes: true,
		Cause: "The member runs, but is slow to answer: large calls queue up, one write takes long to apply, or it lacks CPU time.",
		Cure:  "wait; if this lasts, slow down the client that causes it, or give {HOST} more CPU; a restart does not help",
	})
)

// The reasons why a host's member does not serve, or serves badly.
var (
	HostUnreachable = declare(Kind{
		Code: "HostUnreachable", Alert: "EtcdpivotDegraded",
		Cause: "Nothing answers at the host's address. The machine is off, or the network has cut it off.",
		Cure: `if {HOST} is running, check its network and firewall; if it is off, switch it on; ` +
			`if it is gone for good, see "One node dead" in docs/operate/operations.md`,
	})
	AgentStopped = declare(Kind{
		Code: "AgentStopped", Alert: "EtcdpivotDegraded",
		Cause: "The machine is up, but etcdpivot does not run on it.",
		Cure:  "start etcdpivot's pod or unit on {HOST}, and read the agent's log if it stops again",
	})
	HostUnresponsive = declare(Kind{
		Code: "HostUnresponsive", Alert: "EtcdpivotDegraded",
		Cause: "The host's agent or member runs, but does not answer in time.",
		Cure:  "look on {HOST} for a hung disk, a starved CPU or a lack of memory",
	})
	DiskHangs = declare(Kind{
		Code: "DiskHangs", Alert: "EtcdpivotDegraded",
		Cause: "The member's disk does not finish a sync. If another member serves, the clients have moved there.",
		Cure:  "repair the storage of {HOST}, and the member serves again by itself",
	})
	MemberStarting = declare(Kind{
		Code: "MemberStarting", Alert: "EtcdpivotDegraded", Passes: true,
		Cause: "The member is starting or catching up. With a large database that takes minutes.",
		Cure:  "wait; if it makes no progress, read the agent's log on {HOST}",
	})
	MemberCutOff = declare(Kind{
		Code: "MemberCutOff", Alert: "EtcdpivotDegraded",
		Cause: "The member runs, but hears from no leader.",
		Cure:  `run "etcdpivot doctor", which checks the links between {HOST} and the other voters`,
	})
	PortUnreachable = declare(Kind{
		Code: "PortUnreachable", Alert: "EtcdpivotDegraded",
		Cause: "One host cannot reach a port of another.",
		Cure:  "let {that port} through every firewall between the hosts",
	})
	LargePacketsLost = declare(Kind{
		Code: "LargePacketsLost", Alert: "EtcdpivotDegraded",
		Cause: "Small packets pass between two hosts, and large ones do not.",
		Cure:  "give both hosts, and every switch and tunnel between them, the same MTU",
	})
	MemberSlow = declare(Kind{
		Code: "MemberSlow", Alert: "EtcdpivotDegraded",
		Cause: "The member is much slower than its peers, so leadership and clients have left it.",
		Cure:  "repair the disk or the network link of {HOST}",
	})
	HostBlocked = declare(Kind{
		Code: "HostBlocked", Alert: "EtcdpivotDegraded",
		Cause: "The agent cannot start the member, and says why.",
		Cure:  "fix that, and the agent goes on by itself",
	})
	MemberCrashes = declare(Kind{
		Code: "MemberCrashes", Alert: "EtcdpivotDegraded",
		Cause: "The member keeps dying.",
		Cure:  "read the agent's log, and if the data is to blame, run on that host: etcdpivot set-aside {LABEL}",
	})
	NodeMissing = declare(Kind{
		Code: "NodeMissing", Alert: "EtcdpivotDegraded",
		Cause: "Fewer nodes have joined than `replicas` asks for.",
		Cure:  `run "etcdpivot join" on another machine`,
	})
	HostNotSeen = declare(Kind{
		Code:  "HostNotSeen",
		Cause: "A host in the config has not announced its address.",
		Cure:  "start etcdpivot on {HOST} with --join, or list a host under join in the config",
	})
	HostStopping = declare(Kind{
		Code:  "HostStopping",
		Cause: "etcdpivot has been told to stop on the host.",
		Cure:  `start it again, and run "etcdpivot uncordon {HOST}" if it is cordoned`,
	})
	InMaintenance = declare(Kind{
		Code: "InMaintenance", Passes: true,
		Cause: "etcdpivot has taken the member out of service for a moment.",
		Cure:  "wait until it is back",
	})
	HostCordoned = declare(Kind{
		Code: "HostCordoned", Alert: "EtcdpivotCordonHeld", Passes: true,
		Cause: "One host holds the cordon. It serves no clients, and defragmentation, rollouts and other reboots wait.",
		Cure:  `run "etcdpivot uncordon {HOST}" once the work on it is done`,
	})
	ReleaseTooOld = declare(Kind{
		Code:  "ReleaseTooOld",
		Cause: "The host runs a release that is too old for the cluster's level.",
		Cure:  "upgrade it",
	})
	SecondMachine = declare(Kind{
		Code:  "SecondMachine",
		Cause: "Two machines run with one host's bundle.",
		Cure:  "stop it",
	})
	HostNote = declare(Kind{
		Code:  "HostNote",
		Cause: "A host reports something that has no code, as the previous release does.",
		Cure:  `do what the host says, or else run "etcdpivot doctor"`,
	})
)

// The reasons why a host does not use its data, or runs no member.
var (
	OtherCluster = declare(Kind{
		Code:  "OtherCluster",
		Cause: "The host belongs to another cluster, or has a record of one.",
		Cure:  `see "Reusing a host" in docs/install/storage.md`,
	})
	ForeignData = declare(Kind{
		Code:  "ForeignData",
		Cause: "The data directory holds data that is not this host's. Nothing has been changed.",
		Cure:  "to set it aside and go on, run on this host: etcdpivot set-aside {LABEL}",
	})
	DataMissing = declare(Kind{
		Code:  "DataMissing",
		Cause: "A member's data directory is empty, and no quorum answers.",
		Cure:  "if its disk is not mounted, mount it",
	})
	AwaitsOtherHosts = declare(Kind{
		Code:  "AwaitsOtherHosts",
		Cause: "The host cannot decide by itself whether its data may be used.",
		Cure:  "start the other hosts",
	})
	AwaitsFence = declare(Kind{
		Code:  "AwaitsFence",
		Cause: "A restore waits for hosts to stop their old members.",
		Cure:  "if they are gone, run it again with --lost",
	})
	HostRetired = declare(Kind{
		Code:  "HostRetired",
		Cause: "The host has left the cluster, and etcdpivot still runs on it.",
		Cure:  `run "etcdpivot uninstall" there, once the install is complete`,
	})
	BundleRevoked = declare(Kind{
		Code:  "BundleRevoked",
		Cause: "The host's bundle is revoked.",
		Cure:  `to bring a node back, add it with "etcdpivot apply", or use --reissue if it is still in the config`,
	})
	FounderShutOut = declare(Kind{
		Code:  "FounderShutOut",
		Cause: "A reinstalled founder has heard that its cluster exists already.",
		Cure:  `if it stays out, give it a new bundle with "etcdpivot apply --reissue"`,
	})
	StockDataMissing = declare(Kind{
		Code:  "StockDataMissing",
		Cause: "During an adoption, the data directory lacks the stock member's data.",
		Cure:  `run "etcdpivot install", which moves the stock member's data there, or name that data with --data-dir`,
	})
	StockDataDamaged = declare(Kind{
		Code:  "StockDataDamaged",
		Cause: "During an adoption or an ejection, the member's data is damaged.",
		Cure:  `see "When a node fails" in docs/install/adopt.md`,
	})
)
