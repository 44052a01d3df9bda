package state

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// Mark is what a member says of its data without reading it. It follows a linearizable read.
type Mark struct {
	Revision  int64 `json:"revision"`
	Compacted int64 `json:"compacted"`
	// Compaction is the hash that etcd took during its last compaction.
	Compaction CompactionHash `json:"compaction,omitzero"`
	// Doubts means that the last comparison that it made itself found a difference.
	Doubts bool `json:"doubts,omitempty"`
}

// CompactionHash covers the revisions after From, up to To.
type CompactionHash struct {
	From int64  `json:"from"`
	To   int64  `json:"to"`
	Hash uint32 `json:"hash"`
}

// SumsRequest asks for the sums of the records up to Revision that a compaction to Floor leaves.
type SumsRequest struct {
	Floor    int64 `json:"floor"`
	Revision int64 `json:"revision"`
	// List names the buckets whose records are wanted one by one.
	List []int `json:"list,omitempty"`
	// Urgent means that a member stays out of service until the answer comes.
	Urgent bool `json:"urgent,omitempty"`
}

// Sums is one scan of a member's data.
type Sums struct {
	// Buckets is empty if the database is unreadable.
	Buckets []uint64    `json:"buckets,omitempty"`
	Records []RecordSum `json:"records,omitempty"`
	// Cost is the CPU time of the scan.
	Cost time.Duration `json:"cost"`
	// Clients are the addresses that the member has lately served.
	Clients []netip.Addr `json:"clients,omitempty"`
}

// RecordSum is the hash of one revision of a key.
type RecordSum struct {
	Key []byte `json:"key"`
	Sum uint64 `json:"sum"`
}

// Comparison is how the data of the members that answered compared at one revision.
type Comparison struct {
	Age      time.Duration `json:"age"`
	Revision int64         `json:"revision"`
	// Term is the raft term that it began in, and UnderAlarm means that CORRUPT had been raised by then.
	Term       uint64 `json:"term"`
	UnderAlarm bool   `json:"underAlarm,omitempty"`
	// Groups has one entry for each version of the data.
	Groups []Group `json:"groups,omitempty"`
	// Confirmed means that the comparison before it found the same difference.
	Confirmed bool `json:"confirmed,omitempty"`
	// Keys are some of those that differ, as printable text.
	Keys []string `json:"keys,omitempty"`
}

// Group is the members that hold the same data.
type Group struct {
	Members []api.ID `json:"members"`
	// Clients is set only if there are other groups.
	Clients []netip.Addr `json:"clients,omitempty"`
}

// Has reports whether the member is in the group.
func (g Group) Has(id api.ID) bool { return slices.Contains(g.Members, id) }

// Differs reports whether two members hold different data.
func (c Comparison) Differs() bool { return len(c.Groups) > 1 }

// GroupOf returns the member's group, if it took part.
func (c Comparison) GroupOf(id api.ID) (Group, bool) {
	if i := slices.IndexFunc(c.Groups, func(g Group) bool { return g.Has(id) }); i >= 0 {
		return c.Groups[i], true
	}
	return Group{}, false
}

// Majority returns the group that holds a majority of all voters, whether or not they answered. One member alone outvotes nobody.
func (c Comparison) Majority(members []Member) (Group, bool) {
	voters := slices.DeleteFunc(slices.Clone(members), func(m Member) bool { return m.Learner })
	for _, g := range c.Groups {
		others := slices.DeleteFunc(slices.Clone(voters), func(m Member) bool { return g.Has(m.ID) })
		if /* guard: majority-of-all */ 2*len(others) < len(voters) && len(g.Members) > 1 {
			return g, true
		}
	}
	return Group{}, false
}

// Vouches returns nil if the member's data may be served and copied. It goes on where no comparison was possible.
func (c Comparison) Vouches(id api.ID, members []Member, known Differences) error {
	own, compared := c.GroupOf(id)
	majority, decided := c.Majority(members)
	switch {
	case known.Outvoted(id), decided && compared && !majority.Has(id):
		return fail.Unsafe.Errorf(`the data of member %s differs from the majority's; "etcdpivot status" says what happens next`, id)
	case decided && compared:
	case compared && c.Differs(), known.Disputed(id) && !known.SettledBy(own):
		return fail.Unsafe.Errorf(`the members' data differs, and no majority says whose is right; "etcdpivot status" says what to decide`)
	}
	return nil
}

// Difference is the cluster's record of a member whose data differed from another's.
type Difference struct {
	Host   string `json:"host"`
	Member api.ID `json:"member"`
	// Outvoted means that a majority holds other data. Otherwise nobody knows yet whose data is right.
	Outvoted bool `json:"outvoted,omitempty"`
	// Replaced means that the member is gone, and that nothing is left to repair.
	Replaced bool `json:"replaced,omitempty"`
	// Found is by the leader's clock, and Serial is the version of the cluster state that first had the entry.
	Found    time.Time `json:"found"`
	Serial   uint64    `json:"serial"`
	Revision int64     `json:"revision"`
	Keys     []string  `json:"keys,omitempty"`
	// Clients are the addresses that the member may have given wrong data.
	Clients []netip.Addr `json:"clients,omitempty"`
}

// Where says in a clause where the data differed.
func (d Difference) Where() string {
	if len(d.Keys) == 0 {
		return fmt.Sprint("at revision ", d.Revision)
	}
	return fmt.Sprintf("at revision %d, in %s", d.Revision, strings.Join(d.Keys, ", "))
}

// Differences are in the order in which they were found.
type Differences []Difference

// Of returns the member's entry.
func (ds Differences) Of(id api.ID) (Difference, bool) {
	if i := slices.IndexFunc(ds, func(d Difference) bool { return d.Member == id }); i >= 0 {
		return ds[i], true
	}
	return Difference{}, false
}

// Outvoted reports whether the member is known to differ from a majority.
func (ds Differences) Outvoted(id api.ID) bool {
	d, _ := ds.Of(id)
	return d.Outvoted
}

// Disputed reports whether the member differs from another, with no majority for either.
func (ds Differences) Disputed(id api.ID) bool {
	d, listed := ds.Of(id)
	return listed && !d.Outvoted
}

// SettledBy reports whether every disputed member is in that group, so that they no longer differ.
func (ds Differences) SettledBy(g Group) bool {
	return !slices.ContainsFunc(ds, func(d Difference) bool { return !d.Outvoted && !g.Has(d.Member) })
}

// Without returns the entries that do not match.
func (ds Differences) Without(match func(Difference) bool) Differences {
	if kept := slices.DeleteFunc(slices.Clone(ds), match); len(kept) > 0 {
		return kept
	}
	return nil
}
