package plan

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// Observation is the cluster at one moment, as one host saw it.
type Observation struct {
	// Desired is the newest copy that any host showed.
	Desired Desired
	// Quorum means that Members, Term and Leader come from a linearizable read.
	Quorum  bool
	Term    uint64
	Leader  api.ID
	Members []Member
	Hosts   []Host
	// Stamped is the latest version of Desired that the observer has sent out, which may yet land anywhere.
	Stamped uint64
	// InWindow means that the maintenance window is open.
	InWindow bool

	// seats spares Next matching members to hosts at every question. Only its own copy has it.
	seats []Seat
}

// Host is one machine that is, was or should be a member.
type Host struct {
	Name    string
	Address netip.Addr
	// Report is nil if the agent did not answer, and then Silence says why.
	Report  *Report
	Silence string
	// BrokenLink says why the observer cannot reach the host's peer port.
	BrokenLink string
	// Stalled is how long the host has been neither fresh, vacant nor catching up.
	Stalled time.Duration
	// Skew is how far its clock is ahead of the observer's.
	Skew time.Duration
}

// Settled fills in what follows from the hosts' reports: the newest Desired, and the
// membership as the most advanced member has it, a fresh one before any other.
func (o Observation) Settled() Observation {
	for _, h := range o.Hosts {
		if h.Report != nil && h.Report.InForce().Newer(o.Desired) {
			o.Desired = h.Report.InForce()
		}
	}
	var best MemberReport
	for _, h := range o.Hosts {
		if !o.ours(h) || h.Report.Member == nil || h.Report.Desired.Cluster != o.Desired.Cluster {
			continue
		}
		m := *h.Report.Member
		if m.Fresh && !best.Fresh || m.Fresh == best.Fresh && cmp.Or(cmp.Compare(m.Term, best.Term), cmp.Compare(m.Applied, best.Applied)) > 0 {
			best = m
		}
	}
	o.Quorum, o.Term, o.Members, o.Leader = best.Fresh, best.Term, best.Members, 0
	if best.Fresh {
		o.Leader = best.Leader
	}
	return o
}

// Host returns the host of that name, which is silent if the observation lacks it.
func (o Observation) Host(name string) Host {
	for _, h := range o.Hosts {
		if h.Name == name {
			return h
		}
	}
	return Host{Name: name}
}

// ours reports whether the host answered, and belongs to this cluster or to none yet.
func (o Observation) ours(h Host) bool {
	return h.Report != nil && h.Report.Desired.Cluster.Follows(o.Desired.Cluster)
}

func (o Observation) in(h Host, phase Phase) bool { return o.ours(h) && h.Report.Phase == phase }

// Seat is a member together with what is known of its host.
type Seat struct {
	Member
	Host Host
	// State is nil unless the host says that it runs this very member.
	State *MemberReport
	// Healthy means that it just proved that it follows the leader. A silent agent's member is not.
	Healthy bool
	// started is false for a learner that was added and has never run.
	started bool
}

// Serving reports whether the member is a voter that answers clients.
func (s Seat) Serving() bool { return !s.Learner && s.State != nil && s.State.Serving }

func (s Seat) drained() bool { return s.State != nil && s.State.DrainedFor > 0 }

func (s Seat) terminating() bool { return s.Host.Report != nil && s.Host.Report.Terminating }

func (s Seat) target() Target { return Target{ID: s.ID, Host: s.Name} }

// Seats lists the members with their hosts, sorted by name. Each has its host's name.
// Rules share the list, and must not change it.
func (o Observation) Seats() []Seat {
	if o.seats != nil {
		return o.seats
	}
	seats := make([]Seat, len(o.Members))
	for i, m := range o.Members {
		s := Seat{Member: m, Host: o.hostOf(m), started: m.Name != "" || !m.Learner}
		s.Name = cmp.Or(s.Host.Name, m.Name, m.ID.String())
		if r := s.Host.Report; o.ours(s.Host) && r.Member != nil && r.Member.ID == m.ID {
			s.State = r.Member
			s.Healthy = r.Member.Fresh && r.Member.Term == o.Term && r.Phase == Running
		}
		seats[i] = s
	}
	slices.SortFunc(seats, func(a, b Seat) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID)) })
	return seats
}

// hostOf matches by ID first. A name or an address only finds the host of a member that nobody runs.
func (o Observation) hostOf(m Member) Host {
	for _, match := range []func(Host) bool{
		func(h Host) bool { return o.ours(h) && h.Report.MemberID == m.ID },
		func(h Host) bool { return h.Name == m.Name },
		func(h Host) bool { return m.Name == "" && h.Address == m.Address },
	} {
		if i := slices.IndexFunc(o.Hosts, match); i >= 0 {
			return o.Hosts[i]
		}
	}
	return Host{}
}

func (o Observation) seatsWhere(keep func(Seat) bool) []Seat {
	var kept []Seat
	for _, s := range o.Seats() {
		if keep(s) {
			kept = append(kept, s)
		}
	}
	return kept
}

func (o Observation) count(match func(Seat) bool) (n int) {
	for _, s := range o.Seats() {
		if match(s) {
			n++
		}
	}
	return n
}

func (o Observation) seatWhere(match func(Seat) bool) (Seat, bool) {
	for _, s := range o.Seats() {
		if match(s) {
			return s, true
		}
	}
	return Seat{}, false
}

// Seat returns the member of that ID.
func (o Observation) Seat(id api.ID) (Seat, bool) {
	return o.seatWhere(func(s Seat) bool { return s.ID == id })
}

// SeatOf returns the member on that host.
func (o Observation) SeatOf(host string) (Seat, bool) {
	return o.seatWhere(func(s Seat) bool { return s.Name == host })
}

// Voters lists the members that vote.
func (o Observation) Voters() []Seat { return o.seatsWhere(func(s Seat) bool { return !s.Learner }) }

// nodesServing reports whether every node in the config is a voter that serves.
func (o Observation) nodesServing() bool {
	return o.count(func(s Seat) bool { return s.Serving() && o.Desired.Wants(s.Name) }) == len(o.Desired.Config.Nodes)
}

// Successor picks who should lead after the given member: a node that stays, and of
// those the longest connected, since etcd lets a leader remove only after 5 s of that.
func (o Observation) Successor(after api.ID) (Target, bool) {
	fit := o.seatsWhere(func(s Seat) bool { return s.ID != after && s.Healthy && s.Serving() })
	if len(fit) == 0 {
		return Target{}, false
	}
	slices.SortStableFunc(fit, func(a, b Seat) int { return cmp.Compare(b.State.Uptime, a.State.Uptime) })
	staying := slices.IndexFunc(fit, func(s Seat) bool { return o.Desired.Wants(s.Name) && !s.terminating() })
	return fit[max(staying, 0)].target(), true
}
