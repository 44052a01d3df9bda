package search

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

var (
	mishapRuns = flag.Uint64("mishap-runs", 4, "how many clusters to run under faults of their environment")
	mishapSeed = flag.Uint64("mishap-seed", 1, "the seed of the first; each further one adds 1")
)

// trial is one cluster whose faults and upkeep a seed decides. The timing is the machine's.
type trial struct {
	*e2e.Cluster
	r *rand.Rand
	// unlucky is the one host whose disks fail, so that a majority can always store the config.
	unlucky *sandbox.Host
	// clocks holds the environment that each host starts with.
	clocks map[string][]string
	// rotted names the hosts whose data has been damaged. A second time would take a person.
	rotted []string
	// mends end the lasting faults, in reverse order.
	mends []func()
	// bundle is the fault of the unlucky host's bundle, if it has one.
	bundle *diskFault
	// storeBroken says that the backup store has a lasting fault, and mayCrash that etcd's own disk has failed.
	storeBroken, mayCrash bool
	oracle
}

// diskFault is a pair of shell commands.
type diskFault struct{ cause, mend string }

type happening struct {
	name string
	do   func(*trial)
}

// Faults of side jobs last to the end of the trial. Members and gateways must serve under them, and upkeep must finish.
var lastingFaults = []happening{
	{"the bundle's disk fills", func(t *trial) { t.breakBundle(diskFault{e2e.FillDisk, e2e.EmptyDisk}) }},
	{"the bundle's disk turns read-only", func(t *trial) { t.breakBundle(diskFault{e2e.MakeReadOnly, e2e.MakeWritable}) }},
	{"the store hangs", func(t *trial) { t.breakStore(t.HangDir) }},
	{"the store is full", func(t *trial) { t.breakStore(t.mountStore("size=4k")) }},
	{"the store is read-only", func(t *trial) { t.breakStore(t.mountStore("ro")) }},
	{"a clock is wrong", (*trial).skewClock},
	{"bookkeeping files are damaged", (*trial).damageFiles},
}

// These pass by themselves, or are ended before the next, since upkeep rightly waits for them.
var passingFaults = []happening{
	{"a port is blocked", (*trial).blockPort},
	{"someone runs etcdctl", (*trial).strayCall},
	{"someone runs etcdctl", (*trial).strayCall},
	{"a data disk fills", (*trial).fillDataDisk},
	{"a node is killed", (*trial).killNode},
	{"a node is replaced", (*trial).reinstallNode},
	{"a backup is deleted", (*trial).deleteBackup},
	{"a value rots on a follower", func(t *trial) { t.rotValue(t.Follower()) }},
	{"a value rots on the leader", func(t *trial) { t.rotValue(t.Leader()) }},
}

// These take the cluster back in time, so the clients' history is checked before and after each.
var rewinds = []happening{
	{"the latest backup is restored", (*trial).restoreLatest},
	{"all machines are reverted", (*trial).revertMachines},
}

var upkeep = []happening{
	{"churn fills the quota", (*trial).fillQuota},
	{"a setting changes", (*trial).changeSetting},
	{"a defragmentation is asked for", func(t *trial) { t.Run("defrag") }},
	{"a node and the gateway restart", func(t *trial) {
		t.restart(t.anyNode())
		t.Must(errors.Join(t.Client().Kill(), t.Client().Start()))
	}},
}

// TestSeededMishaps holds the cluster to three invariants beside the others: serving comes first, status is true, and
// a backup that is claimed can be restored.
func TestSeededMishaps(t *testing.T) {
	t.Parallel()
	var operations, faults, tasks, restored atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d runs: %d faults, %d tasks of upkeep, %d operations and %d backups checked", *mishapRuns, faults.Load(), tasks.Load(), operations.Load(), restored.Load())
	})
	for seed := *mishapSeed; seed < *mishapSeed+*mishapRuns; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			trial := newTrial(t, rand.New(rand.NewPCG(seed, 1)))
			var script []happening
			draw := func(from []happening, least, most int, count *atomic.Int64) {
				for range least + trial.r.IntN(most-least+1) {
					script = append(script, from[trial.r.IntN(len(from))])
					count.Add(1)
				}
			}
			draw(lastingFaults, 1, 3, &faults)
			lasting := len(script)
			draw(passingFaults, 1, 2, &faults)
			draw(rewinds, 0, 2, &faults)
			draw(upkeep, 1, 2, &tasks)
			rest := script[lasting:]
			trial.r.Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })
			operations.Add(int64(trial.play(script)))
			trial.recovers()
			restored.Add(int64(trial.restoresWhatIsClaimed()))
		})
	}
}

// play returns how many of the clients' operations it has checked.
func (t *trial) play(script []happening) (operations int) {
	step := func() {
		t.T.Log(script[0].name)
		script[0].do(t)
		t.servesInFull()
		script = script[1:]
	}
	rewindsNext := func() bool {
		return slices.ContainsFunc(rewinds, func(h happening) bool { return h.name == script[0].name })
	}
	for {
		stopWriting := t.keepCounting()
		operations += t.LinearizablyEvery(50*time.Millisecond, func() {
			for len(script) > 0 && !rewindsNext() {
				step()
			}
			if len(script) == 0 {
				t.reportsItsStore()
			}
		})
		if stopWriting(); len(script) == 0 {
			return operations
		}
		step()
		for _, key := range e2e.RegisterKeys {
			t.Eventually(func() error {
				_, err := t.EtcdOf().Delete(t.Ctx, key)
				return err
			})
		}
	}
}

// newTrial draws how the cluster is backed up: each node to its own disk, or all to one archive, and often or only once.
func newTrial(t *testing.T, r *rand.Rand) *trial {
	opts := sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: e2e.With(e2e.FoundOnNode, e2e.Quota(16*api.MiB), e2e.WithoutSchedule)}
	c := &trial{Cluster: e2e.Start(t, opts), r: r, clocks: map[string][]string{}}
	c.unlucky, c.archives, c.often = c.anyNode(), r.IntN(2) == 0, r.IntN(2) == 0
	t.Logf("%s is unlucky; archive %t, frequent snapshots %t", c.unlucky.Name, c.archives, c.often)
	c.InDir(c.unlucky.Assets(), e2e.MoveToSmallDisk)
	c.InDir(c.unlucky.DataDir(), `mkdir -p "$0"; mount -t tmpfs -o size=640m,mode=700 none "$0"`)
	if c.archives {
		c.Must(os.Mkdir(c.Config().Backup.Store, 0o700))
	} else {
		c.SeparateStores()
	}
	c.Must(c.Client().Start())
	for _, h := range c.Nodes() {
		c.StartWith(h)
	}
	c.servesInFull()
	c.Seed()
	c.beginBackups()
	c.servesInFull()
	return c
}

func (t *trial) anyNode() *sandbox.Host { return t.Nodes()[t.r.IntN(len(t.Nodes()))] }

func (t *trial) restart(h *sandbox.Host) {
	t.Stop(h)
	t.StartWith(h, t.clocks[h.Name]...)
}

// servesInFull does not go by the status's time, as healthy does, since a host's clock may be wrong.
func (t *trial) servesInFull() api.Status {
	status := t.Until("every node serves", func(s api.Status) bool {
		return s.Unhealthy() == "" && s.Is(api.ConditionUpToDate) && s.Is(api.ConditionWritable) && !s.Defragmenting
	})
	for _, h := range append(t.Nodes(), t.Client()) {
		if !t.Running(h.Name) || !t.mayCrash && strings.Contains(t.Log(h.Name), "The member has died") {
			t.T.Fatalf("a process of %s has ended", h.Name)
		}
	}
	return status
}

func (t *trial) reportsItsStore() {
	if t.storeBroken && t.archives {
		t.Until("the store's fault is reported", func(s api.Status) bool { return s.Condition(api.ConditionBackedUp).Status == api.False })
	}
}

// recovers ends the faults, and checks that nothing of them is left.
func (t *trial) recovers() {
	for _, mend := range slices.Backward(t.mends) {
		mend()
	}
	// A new config ends the minute for which a host rests after a failed snapshot.
	t.Expect(t.Apply(func(cfg *api.Cluster) { cfg.Backup.Keep = 3 }, "--wait"), 0)
	mended := time.Now()
	t.Until("it is backed up, and every host can write", func(s api.Status) bool {
		if e2e.BackedUp(s) && s.LastBackup.Taken.After(time.Now()) {
			t.T.Errorf("the last snapshot is of the future: %+v", s.LastBackup)
		}
		return e2e.BackedUp(s) && (!t.often || s.LastBackup.Taken.After(mended)) && !strings.Contains(fmt.Sprint(s.Hosts), "cannot write")
	})
	t.servesInFull()
	t.Put("/afterwards")
	var found []string
	for _, d := range t.servesInFull().Differences {
		found = append(found, d.Host)
	}
	e2e.Equal(t.T, "the hosts that were found damaged", found, t.rotted)
	t.HasOnlyItsNodes()
	t.HoldsSeed(t.Nodes()...)
}
