package e2e

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

var (
	mishapRuns = flag.Uint64("mishap-runs", 4, "how many clusters to run under faults of their environment")
	mishapSeed = flag.Uint64("mishap-seed", 1, "the seed of the first; each further one adds 1")
)

// trial is one cluster whose faults and upkeep a seed decides. The timing is the machine's.
type trial struct {
	*cluster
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
}

// diskFault is a pair of shell commands.
type diskFault struct{ cause, mend string }

type happening struct {
	name string
	do   func(*trial)
}

// Faults of side jobs last to the end of the trial. Members and gateways must serve under them, and upkeep must finish.
var lastingFaults = []happening{
	{"the bundle's disk fills", func(t *trial) { t.breakBundle(diskFault{fillDisk, emptyDisk}) }},
	{"the bundle's disk turns read-only", func(t *trial) { t.breakBundle(diskFault{makeReadOnly, makeWritable}) }},
	{"the store hangs", func(t *trial) { t.breakStore(t.hangStore) }},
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
	{"a node is reinstalled", (*trial).reinstallNode},
	{"a value rots on a follower", func(t *trial) { t.rotValue(t.follower()) }},
	{"a value rots on the leader", func(t *trial) { t.rotValue(t.leader()) }},
}

var upkeep = []happening{
	{"churn fills the quota", (*trial).fillQuota},
	{"a setting changes", (*trial).changeSetting},
	{"a defragmentation is asked for", func(t *trial) { t.run("defrag") }},
	{"a node and the gateway restart", func(t *trial) {
		t.restart(t.anyNode())
		t.must(errors.Join(t.Client().Kill(), t.Client().Start()))
	}},
}

// TestSeededMishaps holds the cluster to two invariants beside the others: serving comes first, and status is true.
func TestSeededMishaps(t *testing.T) {
	t.Parallel()
	var operations, faults, tasks atomic.Int64
	t.Cleanup(func() {
		t.Logf("%d runs: %d faults, %d tasks of upkeep, %d operations checked", *mishapRuns, faults.Load(), tasks.Load(), operations.Load())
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
			draw(passingFaults, 0, 2, &faults)
			draw(upkeep, 1, 2, &tasks)
			rest := script[lasting:]
			trial.r.Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })
			operations.Add(int64(trial.linearizablyEvery(50*time.Millisecond, func() {
				for _, h := range script {
					t.Log(h.name)
					h.do(trial)
					trial.servesInFull()
				}
				trial.reportsItsStore()
			})))
			trial.recovers()
		})
	}
}

func newTrial(t *testing.T, r *rand.Rand) *trial {
	opts := sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: with(foundOnNode, quota(16*api.MiB), schedule("@every 4s"))}
	c := &trial{cluster: start(t, opts), r: r, clocks: map[string][]string{}}
	c.unlucky = c.anyNode()
	c.inDir(c.unlucky.Assets(), moveToSmallDisk)
	c.inDir(c.unlucky.DataDir(), `mkdir -p "$0"; mount -t tmpfs -o size=640m,mode=700 none "$0"`)
	c.must(errors.Join(os.Mkdir(c.Config().Backup.Store, 0o700), c.Resume(c.ctx)))
	c.until("a snapshot is saved", backedUp)
	c.seed()
	c.servesInFull()
	return c
}

func (t *trial) anyNode() *sandbox.Host { return t.Nodes()[t.r.IntN(len(t.Nodes()))] }

func (t *trial) restart(h *sandbox.Host) {
	t.stop(h)
	t.startWith(h, t.clocks[h.Name]...)
}

// servesInFull does not go by the status's time, as healthy does, since a host's clock may be wrong.
func (t *trial) servesInFull() api.Status {
	status := t.until("every node serves", func(s api.Status) bool {
		return s.Unhealthy() == "" && s.Is(api.ConditionUpToDate) && s.Is(api.ConditionWritable) && !s.Defragmenting
	})
	for _, h := range append(t.Nodes(), t.Client()) {
		if !t.Running(h.Name) || !t.mayCrash && strings.Contains(t.Log(h.Name), "The member has died") {
			t.t.Fatalf("a process of %s has ended", h.Name)
		}
	}
	return status
}

func (t *trial) breakBundle(fault diskFault) {
	if t.bundle == nil {
		t.bundle, t.mends = &fault, append(t.mends, t.mendBundle)
		t.failBundle()
	}
}

// failBundle repeats its command, because a file that is open for writing keeps a disk from turning read-only.
func (t *trial) failBundle() {
	t.inDir(t.unlucky.Assets(), "until "+t.bundle.cause+"; do sleep 0.1; done")
}

func (t *trial) mendBundle() { t.inDir(t.unlucky.Assets(), t.bundle.mend) }

func (t *trial) mountStore(option string) func() func() {
	return func() func() {
		t.inDir(t.Config().Backup.Store, `mount -t tmpfs -o `+option+` none "$0"`)
		return func() { t.inDir(t.Config().Backup.Store, `umount -l "$0"`) }
	}
}

func (t *trial) breakStore(fault func() (mend func())) {
	if !t.storeBroken {
		t.storeBroken, t.mends = true, append(t.mends, fault())
	}
}

// skewClock stays within the day by which certificates are backdated.
func (t *trial) skewClock() {
	h := t.anyNode()
	t.clocks[h.Name] = []string{fmt.Sprintf("ETCDPIVOT_CLOCK_SKEW=%dh", []int{-11, -2, 2, 11}[t.r.IntN(4)])}
	t.restart(h)
	t.says("its clock is")
	t.mends = append(t.mends, func() {
		delete(t.clocks, h.Name)
		t.restart(h)
		t.servesInFull()
	})
}

// damageFiles spares a bundle that cannot be written, in which nothing could be mended.
func (t *trial) damageFiles() {
	others := slices.DeleteFunc(t.Nodes(), func(h *sandbox.Host) bool { return h.Name == t.unlucky.Name })
	h := others[t.r.IntN(len(others))]
	t.appears(filepath.Join(h.DataDir(), "member", "etcdpivot.json"))
	killed := t.r.IntN(2) == 0
	if killed {
		t.must(errors.Join(h.Kill(), t.Client().Kill()))
	}
	t.scribble(filepath.Join(t.Client().Assets(), "gateway", "route.json"))
	for _, file := range []string{"state/desired.json", "state/record.json", "state/backup.json", "state/set-aside.json", "pki/apiserver-client.crt"} {
		switch path := filepath.Join(h.Assets(), file); t.r.IntN(3) {
		case 0:
			t.scribble(path)
		case 1:
			t.must(os.RemoveAll(path))
		}
	}
	if killed {
		t.startWith(h, t.clocks[h.Name]...)
		t.must(t.Client().Start())
	}
}

func (t *trial) blockPort() {
	h, port := t.anyNode(), []uint16{2379, 2380, 2382}[t.r.IntN(3)]
	t.t.Log(h.Name, port)
	t.must(h.BlockInbound(port))
	t.until("the host is named", func(s api.Status) bool {
		return s.Is(api.ConditionDegraded) && strings.Contains(s.Condition(api.ConditionDegraded).Message, h.Name)
	})
	t.must(h.Heal())
}

// strayCall leaves the outcome to the cluster. Whatever it is, the cluster must go on.
func (t *trial) strayCall() {
	status := t.servesInFull()
	h, id := t.anyNode(), member(status, t.anyNode().Name).ID.String()
	if member(status, t.unlucky.Name).ID.String() == id && t.bundle != nil {
		// A host can join anew only once it has recorded its new member.
		id = "1"
	}
	calls := [][][]string{
		{{"user", "add", "root:secret"}, {"user", "grant-role", "root", "root"}, {"auth", "enable"}},
		{{"move-leader", id}},
		{{"member", "remove", id}},
		{{"member", "add", "stray", "--peer-urls=https://10.77.0.99:2380"}, {"member", "add", "stray", "--peer-urls=https://10.77.0.99:2380", "--learner"}},
		{{"member", "update", id, "--peer-urls=https://10.77.0.99:2380"}},
		{{"defrag", "--cluster"}},
		{{"del", "--prefix", "/etcdpivot/"}, {"alarm", "disarm"}},
		{{"downgrade", "enable", "3.6"}},
	}
	for _, args := range calls[t.r.IntN(len(calls))] {
		if args[0] == "move-leader" {
			h = t.leader()
		}
		t.t.Log(args, t.ctl(h, args...).ExitCode)
	}
}

func (t *trial) fillDataDisk() {
	t.mayCrash = true
	t.inDir(t.unlucky.DataDir(), fillDisk)
	others := slices.DeleteFunc(t.Nodes(), func(h *sandbox.Host) bool { return h.Name == t.unlucky.Name })
	client := t.etcd(others...)
	for range 4 {
		t.eventually(func() error {
			// The cure for a full quota needs the disk, and so comes afterwards.
			if _, err := client.Put(t.ctx, "/churn", string(noise(api.MiB))); !errors.Is(err, rpctypes.ErrNoSpace) {
				return err
			}
			return nil
		})
	}
	t.inDir(t.unlucky.DataDir(), emptyDisk)
}

func (t *trial) killNode() {
	h := t.anyNode()
	t.must(h.Kill())
	// The very next status must show it.
	s := t.until("an agent answers", func(api.Status) bool { return true })
	if !s.Is(api.ConditionDegraded) || s.Is(api.ConditionNodesServing) || s.Is(api.ConditionUpToDate) {
		t.t.Errorf("with %s dead: %+v", h.Name, s.Conditions)
	}
	t.startWith(h, t.clocks[h.Name]...)
}

// reinstallNode and rotValue spare the unlucky host, which may be unable to record a new member.
func (t *trial) reinstallNode() {
	before, h := t.servesInFull(), t.nodesBut(t.unlucky)[t.r.IntN(2)]
	t.destroy(h)
	t.startWith(h, t.clocks[h.Name]...)
	t.awaitReplacement(h, before)
}

func (t *trial) rotValue(h *sandbox.Host) {
	if h.Name == t.unlucky.Name || slices.Contains(t.rotted, h.Name) {
		return
	}
	before := t.servesInFull()
	t.rotted = append(t.rotted, h.Name)
	t.rot(h)
	t.awaitReplacement(h, before)
	t.holdsSoundValue(t.Nodes()...)
}

// awaitReplacement mends the unlucky host's bundle for a while, but only once the status asks for that or the member is replaced.
// A removal leaves two voters, and both must have stored the config.
func (t *trial) awaitReplacement(h *sandbox.Host, before api.Status) {
	if t.bundle != nil {
		t.until(h.Name+" is replaced, or waits for the broken bundle", func(s api.Status) bool {
			return hasNewMember(s, h, before) || strings.Contains(s.WaitingFor, t.unlucky.Name+" cannot save it")
		})
		t.mendBundle()
		defer t.failBundle()
	}
	t.awaitNewMember(h, before)
}

func (t *trial) fillQuota() {
	t.churnUntilFull()
	t.run("wait", "--for", "condition=Writable")
	equal(t.t, "alarms once the cluster is writable", t.ctl(t.anyNode(), "alarm", "list").Stdout, "")
}

func (t *trial) changeSetting() {
	size := api.Size(t.servesInFull().Members[0].QuotaBytes) + api.MiB
	t.expect(t.apply(quota(size), "--wait"), 0)
	for _, h := range t.Nodes() {
		equal(t.t, "the quota on "+h.Name+" once the cluster is up to date", t.metric(h, "etcd_server_quota_backend_bytes"), float64(size))
	}
	if t.bundle != nil {
		t.says("it cannot write", "desired.json")
	}
}

func (t *trial) reportsItsStore() {
	if t.storeBroken {
		t.until("the store's fault is reported", func(s api.Status) bool { return s.Condition(api.ConditionBackedUp).Reason == "Failing" })
	}
}

// recovers ends the faults, and checks that nothing of them is left.
func (t *trial) recovers() {
	for _, mend := range slices.Backward(t.mends) {
		mend()
	}
	// A new config ends the minute for which a host rests after a failed snapshot.
	t.expect(t.apply(func(cfg *api.Cluster) { cfg.Backup.Keep = 3 }, "--wait"), 0)
	mended := time.Now()
	t.until("a new snapshot is saved, and every host can write", func(s api.Status) bool {
		if backedUp(s) && s.LastBackup.Taken.After(time.Now()) {
			t.t.Errorf("the last snapshot is of the future: %+v", s.LastBackup)
		}
		return backedUp(s) && s.LastBackup.Taken.After(mended) && !strings.Contains(fmt.Sprint(s.Hosts), "cannot write")
	})
	t.servesInFull()
	t.put("/afterwards")
	var found []string
	for _, d := range t.servesInFull().Differences {
		found = append(found, d.Host)
	}
	equal(t.t, "the hosts that were found damaged", found, t.rotted)
	t.hasOnlyItsNodes()
	t.holdsSeed(t.Nodes()...)
}
