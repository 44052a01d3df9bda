package problem

import (
	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

func refusal(kind fail.Kind, code api.ProblemCode, cure string) *Kind {
	return declare(Kind{Code: code, Refusal: kind, Cure: cure})
}

// The refusals of a change whose cure is a command or a flag.
var (
	NeedsAdmin     = refusal(fail.Denied, "NeedsAdmin", "point --assets at it")
	WrongCluster   = refusal(fail.Invalid, "WrongCluster", "check --assets, or keep the name")
	StaleConfig    = refusal(fail.Unsafe, "StaleConfig", `run "etcdpivot config get" and make the edit again`)
	QuotaTooLow    = refusal(fail.Unsafe, "QuotaTooLow", `run "etcdpivot defrag" first, or choose more`)
	BootstrapStays = refusal(fail.NotYet, "BootstrapStays", `"etcdpivot status" says what that waits for`)
	WouldPause     = refusal(fail.Unsafe, "WouldPause", "bring back or replace the node that is down, or accept that with --yes")
	AlarmActive    = refusal(fail.Unsafe, "AlarmActive", `"etcdpivot status" says how to lift it`)
	// StillPublished and CronJobNeedsService guard the published objects.
	StillPublished      = refusal(fail.Invalid, "StillPublished", `run "etcdpivot unpublish" first`)
	CronJobNeedsService = refusal(fail.Unsafe, "CronJobNeedsService", `first remove backup.cronJob with "etcdpivot apply"`)
)

// The refusals of machines that join or leave.
var (
	NameTaken       = refusal(fail.Unsafe, "NameTaken", `choose another with --name, or if that machine is gone, run "etcdpivot leave {HOST}" first`)
	AddressTaken    = refusal(fail.Unsafe, "AddressTaken", `if that machine is gone, run "etcdpivot leave {HOST}" first`)
	JoinedAlready   = refusal(fail.Unsafe, "JoinedAlready", "run join with that name")
	NoPlace         = refusal(fail.Unsafe, "NoPlace", `run "etcdpivot leave" for one of them first`)
	TooManyNodes    = refusal(fail.Unsafe, "TooManyNodes", `apply removes no such node, so run "etcdpivot leave" first, or list fewer`)
	TooFewNodes     = refusal(fail.Unsafe, "TooFewNodes", "let another machine join first, or pass --yes if you are about to lower replicas")
	NoReplicas      = refusal(fail.Unsafe, "NoReplicas", `set replicas with "etcdpivot apply" first, or change the list`)
	ReplicasNeeded  = refusal(fail.Unsafe, "ReplicasNeeded", "keep replicas, or first have that node leave or give it a bundle with --reissue")
	BootstrapLeaves = refusal(fail.Invalid, "BootstrapLeaves", `"etcdpivot status" says what it waits for`)
)

// The refusals of a new root, and the reasons why an old credential still works.
var (
	RootNeedsConsent    = refusal(fail.Locked, "RootNeedsConsent", `run "etcdpivot certs consent {ROOT}" as root on those, and then this command again`)
	OtherRotation       = refusal(fail.Unsafe, "OtherRotation", `run the command there again, or if that copy is lost, see "Admin bundle lost" in docs/operate/recovery.md`)
	SwitchRootFirst     = refusal(fail.Unsafe, "SwitchRootFirst", `run "etcdpivot certs rotate --root" to its end first`)
	FinishRotationFirst = refusal(fail.Unsafe, "FinishRotationFirst", `restart the clients, and run "etcdpivot certs rotate --root --finish" first`)
	WouldRevive         = refusal(fail.Unsafe, "WouldRevive", `first replace the root with "etcdpivot certs rotate --root"`)
	IssuerUnconfirmed   = refusal(fail.Unsafe, "IssuerUnconfirmed", `run "etcdpivot certs rotate --issuers" again once it answers`)
	TokenLive           = refusal(fail.Unsafe, "TokenLive", `"etcdpivot token revoke {ID}" revokes it`)
	NoNodeAPIServer     = refusal(fail.Unsafe, "NoNodeAPIServer", `if none will, run "etcdpivot apply --revoke-bootstrap"`)
)

// The refusals of a restore or a recovery.
var (
	InstalledAlready = refusal(fail.Unsafe, "InstalledAlready", "for a new cluster, render into a new directory")
	NeverFounded     = refusal(fail.Unsafe, "NeverFounded", "to begin one from a snapshot, run restore on {HOST} with its own bundle, before starting it")
	UnknownLost      = refusal(fail.Invalid, "UnknownLost", "give --lost some of {HOSTS}")
	MayGoOnAlone     = refusal(fail.Unsafe, "MayGoOnAlone", "bring back the hosts that you can, or make sure that it stays off and pass --lost {HOSTS}")
	MayBeNewer       = refusal(fail.Unsafe, "MayBeNewer", "bring back the hosts that you can, name new addresses with --moved, or pass --lost {HOSTS}")
	LogUnreadable    = refusal(fail.Unsafe, "LogUnreadable", "to do without them, add it to --lost")
	HasQuorum        = refusal(fail.Unsafe, "HasQuorum", `replace a dead node with "etcdpivot apply"`)
	CouldElect       = refusal(fail.Unsafe, "CouldElect", `"etcdpivot doctor" says what keeps them from it`)
	NoSoundData      = refusal(fail.Unsafe, "NoSoundData", `use "etcdpivot restore"`)
	ChooseOneLog     = refusal(fail.Unsafe, "ChooseOneLog", "keep one of them, and stop the others and name them in --lost")
	MayBeTurnedOff   = refusal(fail.Unsafe, "MayBeTurnedOff", `make sure that it stays on, and run "etcdpivot uncordon {HOST}"`)
	OtherRestore     = refusal(fail.Unsafe, "OtherRestore", `see "etcdpivot status"`)
	NotStaged        = refusal(fail.Unsafe, "NotStaged", "run restore again")
)
