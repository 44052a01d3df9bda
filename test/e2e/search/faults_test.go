package search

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
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func (t *trial) breakBundle(fault diskFault) {
	if t.bundle == nil {
		t.bundle, t.mends = &fault, append(t.mends, t.mendBundle)
		t.failBundle()
	}
}

// failBundle repeats its command, because a file that is open for writing keeps a disk from turning read-only.
func (t *trial) failBundle() {
	t.InDir(t.unlucky.Assets(), "until "+t.bundle.cause+"; do sleep 0.1; done")
}

func (t *trial) mendBundle() { t.InDir(t.unlucky.Assets(), t.bundle.mend) }

func (t *trial) mountStore(option string) func(string) func() {
	return func(store string) func() {
		t.InDir(store, `mount -t tmpfs -o `+option+` none "$0"`)
		return func() { t.InDir(store, `umount -l "$0"`) }
	}
}

// breakStore breaks the unlucky host's, which all nodes share if there is an archive.
func (t *trial) breakStore(fault func(store string) (mend func())) {
	if !t.storeBroken {
		t.storeBroken, t.mends = true, append(t.mends, fault(t.StoreOf(t.unlucky)))
	}
}

// skewClock stays within the day by which certificates are backdated.
func (t *trial) skewClock() {
	h := t.anyNode()
	t.clocks[h.Name] = []string{fmt.Sprintf("ETCDPIVOT_CLOCK_SKEW=%dh", []int{-11, -2, 2, 11}[t.r.IntN(4)])}
	t.restart(h)
	t.Says("its clock is")
	t.mends = append(t.mends, func() {
		delete(t.clocks, h.Name)
		t.restart(h)
		t.servesInFull()
	})
}

// damageFiles spares a bundle that cannot be written, in which nothing could be mended.
func (t *trial) damageFiles() {
	others := t.NodesBut(t.unlucky)
	h := others[t.r.IntN(len(others))]
	t.Appears(filepath.Join(h.DataDir(), "member", "etcdpivot.json"))
	killed := t.r.IntN(2) == 0
	if killed {
		t.Must(errors.Join(h.Kill(), t.Client().Kill()))
	}
	t.Scribble(filepath.Join(t.Client().Assets(), "gateway", "route.json"))
	for _, file := range []string{"state/desired.json", "state/record.json", "state/backup.json", "state/set-aside.json", "pki/apiserver-client.crt"} {
		switch path := filepath.Join(h.Assets(), file); t.r.IntN(3) {
		case 0:
			t.Scribble(path)
		case 1:
			t.Must(os.RemoveAll(path))
		}
	}
	if killed {
		t.StartWith(h, t.clocks[h.Name]...)
		t.Must(t.Client().Start())
	}
}

func (t *trial) blockPort() {
	h, port := t.anyNode(), []uint16{2379, 2380, 2382}[t.r.IntN(3)]
	t.T.Log(h.Name, port)
	t.Must(h.BlockInbound(port))
	t.Until("the host is named", func(s api.Status) bool {
		return s.Is(api.ConditionDegraded) && strings.Contains(s.Condition(api.ConditionDegraded).Message, h.Name)
	})
	t.Must(h.Heal())
}

// strayCall leaves the outcome to the cluster. Whatever it is, the cluster must go on.
func (t *trial) strayCall() {
	status := t.servesInFull()
	h, id := t.anyNode(), e2e.Member(status, t.anyNode().Name).ID.String()
	if e2e.Member(status, t.unlucky.Name).ID.String() == id && t.bundle != nil {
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
			h = t.Leader()
		}
		t.T.Log(args, t.Ctl(h, args...).ExitCode)
	}
}

func (t *trial) fillDataDisk() {
	t.mayCrash = true
	t.InDir(t.unlucky.DataDir(), e2e.FillDisk)
	others := t.NodesBut(t.unlucky)
	client := t.EtcdOf(others...)
	for range 4 {
		t.Eventually(func() error {
			// The cure for a full quota needs the disk, and so comes afterwards.
			if err := t.Churn(client); !errors.Is(err, rpctypes.ErrNoSpace) {
				return err
			}
			return nil
		})
	}
	t.InDir(t.unlucky.DataDir(), e2e.EmptyDisk)
}

func (t *trial) killNode() {
	h := t.anyNode()
	t.Must(h.Kill())
	// The very next status must show it.
	s := t.Until("an agent answers", func(api.Status) bool { return true })
	if !s.Is(api.ConditionDegraded) || s.Is(api.ConditionNodesServing) || s.Is(api.ConditionUpToDate) {
		t.T.Errorf("with %s dead: %+v", h.Name, s.Conditions)
	}
	t.StartWith(h, t.clocks[h.Name]...)
}

// reinstallNode and rotValue spare the unlucky host, which may be unable to record a new member.
func (t *trial) reinstallNode() {
	before, h := t.servesInFull(), t.NodesBut(t.unlucky)[t.r.IntN(2)]
	t.beforeLossOfDisk(h)
	t.Destroy(h)
	if t.OwnStores {
		t.Must(os.RemoveAll(t.StoreOf(h)))
	}
	t.StartWith(h, t.clocks[h.Name]...)
	t.awaitReplacement(h, before)
}

func (t *trial) rotValue(h *sandbox.Host) {
	if h.Name == t.unlucky.Name || slices.Contains(t.rotted, h.Name) {
		return
	}
	before := t.servesInFull()
	t.rotted = append(t.rotted, h.Name)
	t.Rot(h)
	t.awaitReplacement(h, before)
	t.HoldsSoundValue(t.Nodes()...)
}

// awaitReplacement mends the unlucky host's bundle for a while, but only once the status asks for that or the member is replaced.
// A removal leaves two voters, and both must have stored the config.
func (t *trial) awaitReplacement(h *sandbox.Host, before api.Status) {
	if t.bundle != nil {
		t.Until(h.Name+" is replaced, or waits for the broken bundle", func(s api.Status) bool {
			return e2e.HasNewMember(s, h, before) || strings.Contains(s.WaitingFor, t.unlucky.Name+" cannot save it")
		})
		t.mendBundle()
		defer t.failBundle()
	}
	t.AwaitNewMember(h, before)
}

func (t *trial) fillQuota() {
	t.ChurnUntilFull()
	t.Run("wait", "--for", "condition=Writable")
	e2e.Equal(t.T, "alarms once the cluster is writable", t.Ctl(t.anyNode(), "alarm", "list").Stdout, "")
}

func (t *trial) changeSetting() {
	size := api.Size(t.servesInFull().Members[0].QuotaBytes) + api.MiB
	t.Expect(t.Apply(e2e.Quota(size), "--wait"), 0)
	for _, h := range t.Nodes() {
		e2e.Equal(t.T, "the quota on "+h.Name+" once the cluster is up to date", t.Metric(h, "etcd_server_quota_backend_bytes"), float64(size))
	}
	if t.bundle != nil {
		t.Says("it cannot write", "desired.json")
	}
}
