package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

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

func (t *trial) mountStore(option string) func(string) func() {
	return func(store string) func() {
		t.inDir(store, `mount -t tmpfs -o `+option+` none "$0"`)
		return func() { t.inDir(store, `umount -l "$0"`) }
	}
}

// breakStore breaks the unlucky host's, which all nodes share if there is an archive.
func (t *trial) breakStore(fault func(store string) (mend func())) {
	if !t.storeBroken {
		t.storeBroken, t.mends = true, append(t.mends, fault(t.storeOf(t.unlucky)))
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
	others := t.nodesBut(t.unlucky)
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
	others := t.nodesBut(t.unlucky)
	client := t.etcd(others...)
	for range 4 {
		t.eventually(func() error {
			// The cure for a full quota needs the disk, and so comes afterwards.
			if err := t.churn(client); !errors.Is(err, rpctypes.ErrNoSpace) {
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
	t.beforeLossOfDisk(h)
	t.destroy(h)
	if t.ownStores {
		t.must(os.RemoveAll(t.storeOf(h)))
	}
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
