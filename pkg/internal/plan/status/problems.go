package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// The checks under which a status lists its problems.
const (
	CheckConditions = "conditions"
	CheckBackups    = "backups"
	// CheckAgents has the hosts that do not answer, and CheckHosts whatever the others report.
	CheckAgents = "agents"
	CheckHosts  = "hosts"
)

// findings is the list of problems in a status.
type findings []api.Finding

// addAspect leaves out what is to be expected: during the install, most conditions are false for a while.
func (list *findings) addAspect(o view.Observation, aspect view.Aspect) {
	check, severity := CheckConditions, api.SeverityError
	if aspect.Type == api.ConditionBackedUp {
		check = CheckBackups
	}
	migration := aspect.Type == api.ConditionUpToDate && o.State.Migration != nil
	if !o.State.Installed || aspect.Type == api.ConditionUpToDate || aspect.Status == api.Unknown {
		severity = api.SeverityWarning
	}
	if !o.State.Installed && aspect.Type != api.ConditionDegraded && !migration {
		return
	}
	for _, p := range aspect.Problems {
		found := p.Finding(check, severity)
		if silence := o.Host(p.Host).Silence; silence != nil && silence.Same(p) {
			found.Cause += ": " + silence.Cause()
		}
		// One member's strain can be why two conditions are false.
		if !slices.ContainsFunc(*list, func(f api.Finding) bool { return f.Code == found.Code && f.Cause == found.Cause }) {
			*list = append(*list, found)
		}
	}
}

// addHost leaves out the problems that have made a condition false, and are listed already.
func (list *findings) addHost(o view.Observation, h view.Host) {
	fromConditions := *list
	for _, p := range hostProblems(h) {
		found := p.Finding(CheckHosts, api.SeverityWarning)
		if h.Report == nil {
			// A host that is cordoned, or that is switching pods, is expected not to answer.
			found = o.Diagnose(h).Finding(CheckAgents, api.SeverityWarning)
			found.Cause += ": " + p.Cause()
		}
		if !slices.ContainsFunc(fromConditions, func(f api.Finding) bool { return f.Code == found.Code && f.Host == found.Host }) {
			*list = append(*list, found)
		}
	}
}

// shedMemory is how long status says that history has been given up for room.
const shedMemory = 24 * time.Hour

// hostProblems lists whatever is wrong with a host, or worth knowing.
func hostProblems(h view.Host) (problems []problem.Problem) {
	add := func(kind *problem.Kind, format string, args ...any) {
		problems = append(problems, kind.On(h.Name, format, args...))
	}
	for _, p := range []*problem.Problem{h.Silence, h.BrokenLink, h.Twin} {
		if p != nil {
			problems = append(problems, *p)
		}
	}
	r := h.Report
	if r == nil {
		return problems
	}
	if r.Problem != "" && r.Phase != state.Starting {
		problems = append(problems, h.Obstacle())
	}
	if p, strained := h.Strain("it"); strained {
		problems = append(problems, p)
	}
	for _, found := range r.Problems {
		found.Host = h.Name
		problems = append(problems, problem.Reported(found))
	}
	if len(r.Problems) == 0 {
		for _, note := range r.Notes {
			problems = append(problems, problem.HostNote.On(h.Name, "%s", note).Brief())
		}
	}

	backup := r.Backup
	if backup.CopyFailure != "" {
		add(problem.BackupFailing, "%s", backup.CopyFailure)
	}
	for _, location := range backup.Damaged {
		add(problem.BackupDamaged, "%s is damaged, and counts as no backup", location)
	}
	for _, other := range backup.Others {
		add(problem.OtherBackups, "the backup store also holds %s; the nodes never prune those", other)
	}
	if backup.Failure != "" {
		add(problem.BackupFailing, "its last snapshot failed: %s", backup.Failure)
	}
	if backup.Unpruned != "" {
		add(problem.BackupUnpruned, "%s", backup.Unpruned)
	}
	for _, location := range backup.Misdated {
		add(problem.BackupMisdated, "%s is dated in the future, by a clock that was wrong", location)
	}
	shed := backup.Shed
	if r.Archive != nil {
		shed = cmp.Or(r.Archive.Shed, shed)
	}
	if shed != nil && r.Clock.Sub(shed.At) < shedMemory {
		add(problem.BackupHistoryShed, "its disk has too little room for the backup history: %s of it was pruned early at %s, because %s",
			shed.Size, shed.At.Format(time.RFC3339), shed.Why)
	}
	if h.Skew.Abs() > view.MaxSkew {
		add(problem.ClockWrong, "its clock is %s", DescribeSkew(h.Skew))
	}
	return problems
}

// DescribeSkew formats a clock's offset from the observer's, such as "3s ahead".
func DescribeSkew(skew time.Duration) string {
	if skew < 0 {
		return (-skew).Round(time.Second).String() + " behind"
	}
	return skew.Round(time.Second).String() + " ahead"
}

// WithProblems fills in the problems of a status from the previous release, which sends only conditions and notes.
func WithProblems(s api.Status) api.Status {
	if s.Problems != nil {
		return s
	}
	s.Problems = []api.Finding{}
	add := func(host, check string, severity api.Severity, text string) {
		s.Problems = append(s.Problems, problem.HostNote.On(host, "%s", text).Finding(check, severity))
	}
	if why := s.Unhealthy(); why != "" && s.Stage == api.StageComplete {
		add("", CheckConditions, api.SeverityError, why)
	}
	if c := s.Condition(api.ConditionUpToDate); slices.Contains([]string{api.ReasonRolledBack, api.ReasonAdopting, api.ReasonEjecting}, c.Reason) {
		add("", CheckConditions, api.SeverityWarning, c.Message)
	}
	if c := s.Condition(api.ConditionBackedUp); c.Status == api.False && c.Reason != api.ReasonDisabled {
		add("", CheckBackups, api.SeverityError, c.Message)
	}
	for _, h := range s.Hosts {
		for _, note := range h.Notes {
			add(h.Name, CheckHosts, api.SeverityWarning, note)
		}
	}
	return s
}
