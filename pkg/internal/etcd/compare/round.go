package compare

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// maxAttempts bounds how often a comparison is repeated to confirm a difference, or because a compaction got in its way.
	maxAttempts = 4
	// A member that takes this many times as long as the first to answer, and more than minPatience, is left out.
	stragglerFactor, minPatience = 10, 5 * time.Second
	// The keys that differ are looked for in listedBuckets, and up to namedKeys of them are named.
	listedBuckets, namedKeys = 4, 5
)

// Peer is a member that can be compared.
type Peer interface {
	Mark(context.Context) (state.Mark, error)
	Sums(context.Context, state.SumsRequest) (state.Sums, error)
}

// participant is a member with what it has answered so far.
type participant struct {
	Peer
	id api.ID
	// before and mark are two reads, the second begun after every member's first had ended.
	before, mark state.Mark
	asked        state.SumsRequest
	sums         state.Sums
}

// askAll calls the members at once, and returns those that have answered.
func askAll(all []participant, ask func(*participant) error) (answered []participant) {
	all = slices.Clone(all)
	errs := make([]error, len(all))
	var asking sync.WaitGroup
	for i := range all {
		asking.Go(func() { errs[i] = ask(&all[i]) })
	}
	asking.Wait()
	for i, p := range all {
		if errs[i] == nil {
			answered = append(answered, p)
		}
	}
	return answered
}

func readMarks(ctx context.Context, all []participant, limit time.Duration) []participant {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return askAll(all, func(p *participant) (err error) {
		p.before = p.mark
		p.mark, err = p.Mark(ctx)
		return err
	})
}

func readSums(ctx context.Context, all []participant) []participant {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	began := time.Now()
	limitOthers := sync.OnceFunc(func() { time.AfterFunc(max(minPatience, stragglerFactor*time.Since(began)), cancel) })
	return askAll(all, func(p *participant) (err error) {
		p.sums, err = p.Sums(ctx, p.asked)
		if err == nil && len(p.sums.Buckets) > 0 {
			limitOthers()
		}
		return err
	})
}

func median(all []participant, of func(participant) int64) int64 {
	values := make([]int64, len(all))
	for i, p := range all {
		values[i] = of(p)
	}
	slices.Sort(values)
	return values[len(values)/2]
}

// chooseRevisions asks every member for one revision that each must have. A linearizable read never returns less than an earlier one
// did, so a member that lacks that revision, or that had more than the others have now, differs. It is asked for its own revision.
func chooseRevisions(all []participant, list []int) (revision int64) {
	revision = median(all, func(p participant) int64 { return p.before.Revision })
	newest := median(all, func(p participant) int64 { return p.mark.Revision })
	inStep := func(p participant) bool { return p.mark.Revision >= revision && p.before.Revision <= newest }
	floor := int64(-1)
	for _, p := range all {
		if inStep(p) {
			floor = max(floor, p.mark.Compacted)
		}
	}
	for i, p := range all {
		all[i].asked = state.SumsRequest{Floor: floor, Revision: revision, List: list}
		if !inStep(p) {
			all[i].asked.Floor, all[i].asked.Revision = p.mark.Compacted, p.mark.Revision
		}
	}
	return revision
}

func (p participant) agreesWith(other participant) bool {
	return p.asked.Revision == other.asked.Revision && len(p.sums.Buckets) > 0 && slices.Equal(p.sums.Buckets, other.sums.Buckets)
}

// groupsOf sorts the members by the data that they hold. Examples has one member of each group.
func groupsOf(all []participant) (groups []state.Group, examples []participant) {
	for _, p := range all {
		i := slices.IndexFunc(examples, p.agreesWith)
		if i < 0 {
			i, groups, examples = len(groups), append(groups, state.Group{}), append(examples, p)
		}
		groups[i].Members, groups[i].Clients = append(groups[i].Members, p.id), append(groups[i].Clients, p.sums.Clients...)
	}
	if len(groups) == 1 {
		groups[0].Clients = nil
	}
	return groups, examples
}

func readable(all []participant) []participant {
	return slices.DeleteFunc(slices.Clone(all), func(p participant) bool { return len(p.sums.Buckets) == 0 })
}

func differingBuckets(examples []participant) (list []int) {
	examples = readable(examples)
	for _, p := range examples {
		for i, sum := range examples[0].sums.Buckets {
			if i < len(p.sums.Buckets) && p.sums.Buckets[i] != sum && !slices.Contains(list, i) && len(list) < listedBuckets {
				list = append(list, i)
			}
		}
	}
	return list
}

// differingKeys names the listed records that some group lacks.
func differingKeys(examples []participant) (keys []string) {
	examples = readable(examples)
	holders := map[uint64]int{}
	for _, p := range examples {
		for _, r := range p.sums.Records {
			holders[r.Sum]++
		}
	}
	for _, p := range examples {
		for _, r := range p.sums.Records {
			if holders[r.Sum] < len(examples) {
				keys = append(keys, state.PrintableKey(string(r.Key)))
			}
		}
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	return keys[:min(len(keys), namedKeys)]
}

// compare reads the members' data until they agree, or show the same difference twice. It also returns the costliest scan's CPU time.
func compare(ctx context.Context, members []participant, markLimit time.Duration) (result state.Comparison, cost time.Duration) {
	var list []int
	for range maxAttempts {
		marked := readMarks(ctx, readMarks(ctx, members, markLimit), markLimit)
		if len(marked) < 2 {
			groups, _ := groupsOf(marked)
			return state.Comparison{Groups: groups}, cost
		}
		revision := chooseRevisions(marked, list)
		answered := readSums(ctx, marked)
		for _, p := range answered {
			cost = max(cost, p.sums.Cost)
		}
		groups, examples := groupsOf(answered)
		sameMembers := func(a, b state.Group) bool { return slices.Equal(a.Members, b.Members) }
		again := len(groups) > 1 && slices.EqualFunc(groups, result.Groups, sameMembers)
		result = state.Comparison{Revision: revision, Groups: groups, Confirmed: again, Keys: differingKeys(examples)}
		// A member that has compacted since its mark cannot answer, and gets another chance.
		if again || len(groups) == 1 && len(answered) == len(marked) {
			break
		}
		list = differingBuckets(examples)
	}
	return result, cost
}
