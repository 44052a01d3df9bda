package state

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
)

// Level is the one number that says what a cluster state may hold, and so which releases may use it. See docs/design/versions.md.
type Level int

// The levels. The zero level is that of the first release.
const (
	// LevelTokens adds tokens, cordons, revocations, migrations, the archive and etcd's settings.
	LevelTokens Level = iota + 1
	// LevelIntegrity adds provisional clusters, members that differ, credentials that are revoked once they are unused,
	// retention by age, and timelines.
	LevelIntegrity

	// CurrentLevel is this release's, and PreviousLevel that of the only release that may run beside it.
	CurrentLevel  = LevelIntegrity
	PreviousLevel = CurrentLevel - 1
)

// LevelNeeded returns the lowest level that may hold d. It is never below the level that d has.
func (d ClusterState) LevelNeeded() Level {
	backup := d.Config.Backup
	retains := backup.KeepDaily != nil || backup.KeepWeekly != nil || backup.Continuous.Window != 0
	rejoins := d.Cordon != nil && d.Cordon.Rejoins
	if retains || rejoins || d.Timeline > 0 || d.Provisional || d.Founder != "" || len(d.Differences)+len(d.Retirements)+len(d.Outlived) > 0 {
		return max(d.Level, LevelIntegrity)
	}
	return max(d.Level, PreviousLevel)
}

// Admits is the one check of releases. It refuses an agent, a leader or a command that could drop part of a state of this level.
// Who names it, as in "the etcdpivot on cp-1".
func (l Level) Admits(who string, theirs Level) error {
	if needed := max(l, PreviousLevel); theirs < needed {
		return fail.Unsafe.Wrap(problem.ReleaseTooOld.New("the cluster is at level %d, and %s supports only level %d", needed, who, theirs))
	}
	return nil
}

// tokenLevelNames is how LevelTokens is written. Its release gives no report to a leader that omits one of these names, and refuses
// a state with any other name. So each later level is written as these and its own, which that release then refuses.
var tokenLevelNames = []string{
	"addressing= in a store's URL", "backup.cronJob without credentialsSecret", "backup.s3", "backup.continuous", "backup.drill",
	"clientPort", "adopt and eject", "replicas", "cordon", "certs revoke", "certs rotate --root", "tls",
	"a setting under etcd other than timing", "log", "pods",
}

const levelName = "level %d"

// MarshalJSON writes the level as a list of names.
func (l Level) MarshalJSON() ([]byte, error) {
	var names []string
	if l >= LevelTokens {
		names = slices.Clone(tokenLevelNames)
	}
	if l > LevelTokens {
		names = append(names, fmt.Sprintf(levelName, l))
	}
	return json.Marshal(names)
}

// UnmarshalJSON reads the highest level in a list of names.
func (l *Level) UnmarshalJSON(data []byte) error {
	var names []string
	err := json.Unmarshal(data, &names)
	*l = 0
	for _, name := range names {
		named := LevelTokens
		_, _ = fmt.Sscanf(name, levelName, &named)
		*l = max(*l, named)
	}
	return err
}

// SenderLevel is the field of a request that gives its sender's level. It always writes CurrentLevel, so no caller has to set it.
type SenderLevel struct{}

// MarshalJSON writes CurrentLevel.
func (SenderLevel) MarshalJSON() ([]byte, error) { return CurrentLevel.MarshalJSON() }

// UnmarshalJSON ignores the level, which the agent checks before it decodes a request.
func (*SenderLevel) UnmarshalJSON([]byte) error { return nil }
