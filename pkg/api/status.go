package api

import (
	"cmp"
	"net/netip"
	"slices"
	"time"
)

// Stage is how far the install has come.
type Stage string

// The stages, in order. Complete is final.
const (
	StageStartBootstrap   Stage = "StartBootstrap"
	StagePublishEndpoints Stage = "PublishEndpoints"
	StageScaleUp          Stage = "ScaleUp"
	StageHandOver         Stage = "HandOver"
	StageRemoveBootstrap  Stage = "RemoveBootstrap"
	StageComplete         Stage = "Complete"
)

// Stages lists the stages in order.
func Stages() []Stage {
	return []Stage{StageStartBootstrap, StagePublishEndpoints, StageScaleUp, StageHandOver, StageRemoveBootstrap, StageComplete}
}

// Reached reports whether other has begun or passed.
func (s Stage) Reached(other Stage) bool {
	return slices.Index(Stages(), s) >= slices.Index(Stages(), other)
}

// Status is the cluster as one host observed it.
type Status struct {
	Name       string `json:"name"`
	Stage      Stage  `json:"stage"`
	ClusterID  ID     `json:"clusterID"`
	WaitingFor string `json:"waitingFor"`
	// Members are etcd's members. Hosts also lists those that are not members.
	Members    []MemberStatus `json:"members"`
	Hosts      []HostStatus   `json:"hosts"`
	Conditions []Condition    `json:"conditions"`
	// Problems are what is wrong, the worst first, each with its cure.
	Problems []Finding `json:"problems"`
	Alarms   []Alarm   `json:"alarms,omitempty"`
	// Gateways are those that the members have just heard from.
	Gateways []GatewayStatus `json:"gateways,omitempty"`
	// Cordon is set while a node holds the cordon, which is the lock for taking a host out of service.
	Cordon       *CordonStatus `json:"cordon,omitempty"`
	RootRotation RootRotation  `json:"rootRotation,omitempty"`
	// Defragmenting is true from "etcdpivot defrag" until the last member is done.
	Defragmenting bool           `json:"defragmenting,omitempty"`
	LastBackup    *BackupStatus  `json:"lastBackup,omitempty"`
	Archive       *ArchiveStatus `json:"archive,omitempty"`
	LastDrill     *DrillStatus   `json:"lastDrill,omitempty"`
	// Comparison is the last time that the members' data was compared, and Differences are the members that have differed.
	Comparison  *ComparisonStatus  `json:"comparison,omitempty"`
	Differences []DifferenceStatus `json:"differences,omitempty"`
	// Retiring are the credentials that have been replaced, and still work.
	Retiring []RetiringStatus `json:"retiring,omitempty"`
	// ResourceVersion counts the changes to the config.
	ResourceVersion uint64    `json:"resourceVersion"`
	ObservedBy      string    `json:"observedBy"`
	ObservedAt      time.Time `json:"observedAt"`
}

// MemberStatus is one entry of etcd's membership.
type MemberStatus struct {
	Name    string     `json:"name"`
	ID      ID         `json:"id"`
	Address netip.Addr `json:"address"`
	Role    Role       `json:"role"`
	Leader  bool       `json:"leader"`
	Serving bool       `json:"serving"`
	// Stock means that it is stock etcd, which an adoption has yet to take over or an ejection has handed back.
	Stock bool `json:"stock,omitempty"`
	// SizeBytes is the database file's size, and InUseBytes the part that holds data.
	SizeBytes     int64 `json:"sizeBytes"`
	InUseBytes    int64 `json:"inUseBytes"`
	QuotaBytes    int64 `json:"quotaBytes"`
	DiskFreeBytes int64 `json:"diskFreeBytes"`
}

// GatewayStatus is a running gateway.
type GatewayStatus struct {
	// Host is the one whose bundle it uses, or else its address.
	Host    string     `json:"host"`
	Address netip.Addr `json:"address"`
	// Version is empty for a release that does not report it.
	Version string `json:"version,omitempty"`
	// Outdated means that every host that answers runs a newer release.
	Outdated bool `json:"outdated,omitempty"`
}

// RootRotation says how far the replacement of the root has come. It is empty if none is under way.
type RootRotation string

// The values of RootRotation.
const (
	RotationPrepared RootRotation = "Prepared" // both roots are accepted
	RotationSwitched RootRotation = "Switched" // only the new root is accepted, and the old one's chain is still presented
)

// RetiringStatus is a credential that is revoked once nothing depends on it.
type RetiringStatus struct {
	// Host is empty for an admin certificate.
	Host       string `json:"host,omitempty"`
	Credential string `json:"credential"`
	// Why says why it still works.
	Why string `json:"why"`
}

// CordonStatus says which host holds the cordon.
type CordonStatus struct {
	Host  string    `json:"host"`
	Until time.Time `json:"until"`
	// Ready means that the host can be switched off now. If not, WaitingFor says why.
	Ready      bool   `json:"ready"`
	WaitingFor string `json:"waitingFor,omitempty"`
}

// Alarm is an etcd alarm, NOSPACE or CORRUPT. While any is active, etcd refuses writes.
type Alarm struct {
	Member ID     `json:"member"`
	Type   string `json:"type"`
}

// BackupStatus is a snapshot that a host's store has lately been seen to hold.
type BackupStatus struct {
	Host     string    `json:"host"`
	Taken    time.Time `json:"taken"`
	Location string    `json:"location"`
}

// ArchiveStatus is the continuous archive, as the host that writes it reports it.
type ArchiveStatus struct {
	Host string `json:"host"`
	// Revision is the newest that has been stored.
	Revision int64 `json:"revision"`
	// UnsavedSeconds is the age of the oldest change that would be lost with the cluster.
	UnsavedSeconds float64 `json:"unsavedSeconds"`
	// Gap means that the archive does not connect to a snapshot until the next one is taken.
	Gap bool `json:"gap,omitempty"`
}

// DrillStatus is the result of a trial restore.
type DrillStatus struct {
	Host     string    `json:"host"`
	Ended    time.Time `json:"ended"`
	Revision int64     `json:"revision,omitempty"`
	Failure  string    `json:"failure,omitempty"`
}

// Role says whether a member votes.
type Role string

// The values of Role.
const (
	RoleVoter   Role = "voter"
	RoleLearner Role = "learner"
)

// HostStatus is what one host's agent reports about itself.
type HostStatus struct {
	Name      string     `json:"name"`
	Address   netip.Addr `json:"address,omitzero"`
	Reachable bool       `json:"reachable"`
	Version   string     `json:"version,omitempty"`
	// HasData means that its data directory holds data of this cluster.
	HasData bool `json:"hasData"`
	// Removed means that it is no longer in the cluster, or that its bundle is revoked.
	Removed bool `json:"removed,omitempty"`
	// Standby means that it has joined beyond replicas, and waits as a learner for a node to leave.
	Standby bool `json:"standby,omitempty"`
	// SetAside lists the directories of data that it has set aside, and SetAsideBytes is the room that they take.
	SetAside      []string `json:"setAside,omitempty"`
	SetAsideBytes int64    `json:"setAsideBytes,omitempty"`
	// Notes hold whatever is wrong with the host or worth knowing.
	Notes []string `json:"notes,omitempty"`
}

// ConditionType names a condition.
type ConditionType string

// The conditions that a Status holds.
const (
	ConditionAvailable    ConditionType = "Available"
	ConditionDegraded     ConditionType = "Degraded"
	ConditionPublished    ConditionType = "Published"
	ConditionNodesServing ConditionType = "NodesServing"
	ConditionUpToDate     ConditionType = "UpToDate"
	ConditionBackedUp     ConditionType = "BackedUp"
	ConditionWritable     ConditionType = "Writable"
)

// ConditionTypes lists the conditions in the order that a Status holds them.
func ConditionTypes() []ConditionType {
	return []ConditionType{ConditionAvailable, ConditionDegraded, ConditionPublished, ConditionNodesServing, ConditionUpToDate, ConditionBackedUp, ConditionWritable}
}

// ConditionStatus is True, False or Unknown.
type ConditionStatus string

// The values of ConditionStatus.
const (
	True    ConditionStatus = "True"
	False   ConditionStatus = "False"
	Unknown ConditionStatus = "Unknown"
)

// The reasons that a program may need to tell from the others.
const (
	ReasonDisabled   = "Disabled"   // Published or BackedUp is turned off
	ReasonRolledBack = "RolledBack" // UpToDate stays false until the next apply
	// ReasonMissing makes BackedUp false while no store is seen to hold a snapshot of the cluster's present data.
	ReasonMissing = "Missing"
	// ReasonMembershipChanging keeps UpToDate false until etcd's members are the config's nodes.
	ReasonMembershipChanging = "MembershipChanging"
	// ReasonAdopting and ReasonEjecting keep UpToDate false while some members may be stock etcd.
	ReasonAdopting = "Adopting"
	ReasonEjecting = "Ejecting"
	// ReasonDataDiffers makes Degraded true while a member differs from the majority. ReasonDataDisputed means that there is no majority.
	ReasonDataDiffers  = "DataDiffers"
	ReasonDataDisputed = "DataDisputed"
)

// Condition is one aspect of the cluster's health, in the Kubernetes style.
type Condition struct {
	Type    ConditionType   `json:"type"`
	Status  ConditionStatus `json:"status"`
	Reason  string          `json:"reason"`
	Message string          `json:"message"`
}

// explain never returns "", which Unhealthy's callers would take to mean healthy.
func (c Condition) explain() string {
	return cmp.Or(c.Message, string(c.Type)+" is "+string(c.Status))
}

// Condition returns the condition of that type, which is Unknown if there is none.
func (s Status) Condition(t ConditionType) Condition {
	for _, c := range s.Conditions {
		if c.Type == t {
			return c
		}
	}
	return Condition{Type: t, Status: Unknown}
}

// Is reports whether the condition is true.
func (s Status) Is(t ConditionType) bool { return s.Condition(t).Status == True }

// Unhealthy says why "status --check" fails, or returns "" for a healthy cluster.
func (s Status) Unhealthy() string {
	published := s.Condition(ConditionPublished)
	switch {
	case !s.Is(ConditionAvailable):
		return s.Condition(ConditionAvailable).explain()
	case s.Is(ConditionDegraded):
		return s.Condition(ConditionDegraded).explain()
	case s.Stage != StageComplete:
		return "the install is at " + string(s.Stage) + ": " + s.WaitingFor
	case s.Condition(ConditionUpToDate).Reason == ReasonMembershipChanging:
		return s.Condition(ConditionUpToDate).explain()
	case published.Status == False && published.Reason != ReasonDisabled:
		return published.explain()
	}
	return ""
}

// RunsStock reports whether that host's member is stock etcd.
func (s Status) RunsStock(host string) bool {
	return slices.ContainsFunc(s.Members, func(m MemberStatus) bool { return m.Name == host && m.Stock })
}

// Leader returns the member that leads.
func (s Status) Leader() (MemberStatus, bool) {
	i := slices.IndexFunc(s.Members, func(m MemberStatus) bool { return m.Leader })
	if i < 0 {
		return MemberStatus{}, false
	}
	return s.Members[i], true
}

// Event is one line of the cluster's history: a step that was taken.
type Event struct {
	Time    time.Time `json:"time"`
	Host    string    `json:"host"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
}

// ComparisonStatus is a comparison of the members' data at one revision.
type ComparisonStatus struct {
	AgeSeconds float64 `json:"ageSeconds"`
	Revision   int64   `json:"revision,omitempty"`
	// Members are those that took part. With fewer than two, nothing could be compared.
	Members []string `json:"members"`
	Agree   bool     `json:"agree"`
}

// DifferenceStatus is a member whose data has differed from another's.
type DifferenceStatus struct {
	Host     string          `json:"host"`
	Member   ID              `json:"member"`
	State    DifferenceState `json:"state"`
	Found    time.Time       `json:"found"`
	Revision int64           `json:"revision"`
	// Keys are some of those that differed.
	Keys []string `json:"keys,omitempty"`
}

// DifferenceState says what has become of a member that differed.
type DifferenceState string

// The values of DifferenceState.
const (
	DifferenceDisputed DifferenceState = "Disputed" // no majority says whose data is right
	DifferenceOutvoted DifferenceState = "Outvoted" // it serves no client, and is to be replaced
	DifferenceReplaced DifferenceState = "Replaced" // its host has set the data aside, and runs a new member
)
