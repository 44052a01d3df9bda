package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func quota(size api.Size) func(*api.Cluster) {
	return func(cfg *api.Cluster) { cfg.Storage.Quota = size }
}

func noise(size api.Size) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}

// bloat leaves that much history behind, and no key.
func (c *cluster) bloat(size api.Size) {
	c.t.Helper()
	client := c.etcd()
	for range size / api.MiB {
		_, err := client.Put(c.ctx, "/bloat", string(noise(api.MiB)))
		c.must(err)
	}
	_, err := client.Delete(c.ctx, "/bloat")
	c.must(err)
}

// churn adds 1 MiB of history, in small values. bbolt keeps up to four values of any size in a leaf, and the next write
// copies that leaf. With large values, the copy alone would fill the smallest quota again just after its alarm is lifted.
func (c *cluster) churn(client *clientv3.Client) error {
	const valueSize = 64 * api.KiB
	var puts []clientv3.Op
	for i := range int(api.MiB / valueSize) {
		puts = append(puts, clientv3.OpPut(fmt.Sprint("/churn/", i), string(noise(valueSize))))
	}
	_, err := client.Txn(c.ctx).Then(puts...).Commit()
	return err
}

func (c *cluster) churnUntilFull() {
	client := c.etcd()
	for err := error(nil); !errors.Is(err, rpctypes.ErrNoSpace) && c.ctx.Err() == nil; {
		err = c.churn(client)
	}
}

func (c *cluster) compactByHand() {
	c.t.Helper()
	resp, err := c.etcd().Get(c.ctx, "/")
	c.must(err)
	_, err = c.etcd().Compact(c.ctx, resp.Header.Revision)
	c.must(err)
}

func smallerThan(size api.Size) func(api.Status) bool {
	return func(s api.Status) bool {
		return s.Is(api.ConditionNodesServing) && !slices.ContainsFunc(s.Members, func(m api.MemberStatus) bool { return m.SizeBytes >= int64(size) })
	}
}

func TestChurnFillsTheQuotaAndIsCuredUnattended(t *testing.T) {
	c := start(t, sandbox.Options{Configure: with(foundOnNode, quota(16*api.MiB))})
	c.healthy()
	c.seed()
	configMaps := c.published().core.ConfigMaps("default")
	churn := func() error {
		made, err := configMaps.Create(c.ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "job-"}, BinaryData: map[string][]byte{"log": noise(512 * api.KiB)},
		}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		return configMaps.Delete(c.ctx, made.Name, metav1.DeleteOptions{})
	}
	_, err := configMaps.Create(c.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "live"}}, metav1.CreateOptions{})
	for c.must(err); err == nil; {
		err = churn()
	}
	if !strings.Contains(err.Error(), "database space exceeded") {
		t.Fatal(err)
	}

	// If free pages filled the file, the first cure needs no compaction. A whole quota more of churn does.
	for range 32 {
		c.eventually(churn)
	}
	c.historyHas("compact to revision")
	c.historyHas("defragment cp-", "lift the NOSPACE alarm")
	equal(t, "alarms", c.healthy().Alarms, nil)
	c.holdsSeed(c.Nodes()...)
	_, err = configMaps.Get(c.ctx, "live", metav1.GetOptions{})
	c.must(err)
}

func (c *cluster) fillWithLiveData() {
	c.t.Helper()
	client := c.etcd()
	c.eventually(func() error {
		_, _ = client.Put(c.ctx, "/registry/example.io/widgets/default/"+rand.Text(), string(noise(512*api.KiB)))
		if status, _ := c.Status(c.ctx); !strings.Contains(status.WaitingFor, "that is live data") {
			return fmt.Errorf("the quota is not full: %+v", status)
		}
		return nil
	})
}

func TestLiveDataThatFillsTheQuotaIsNamedAndGivenMore(t *testing.T) {
	c := installed(t, quota(16*api.MiB))
	client := c.etcd()
	c.fillWithLiveData()
	defrags := func() (n int) {
		for _, h := range c.Nodes() {
			n += strings.Count(c.Log(h.Name), `"Defragmented"`)
		}
		return n
	}
	before := defrags()
	status := c.says("that is live data", "/registry/example.io/widgets/ (1", `raise storage.quota with "etcdpivot apply"`)
	equal(t, "reason", status.Condition(api.ConditionDegraded).Reason, "NoSpace")
	for _, h := range c.Nodes() {
		c.answers(h, "/livez", http.StatusOK)
	}
	c.expect(c.Etcdpivot(c.ctx, "doctor"), 1, "most of it under /registry/example.io/widgets/")
	equal(t, "defragmentations since the verdict", defrags(), before)

	c.expect(c.apply(quota(64*api.MiB)), 0, "with the new settings", "lift the NOSPACE alarm")
	c.healthy()
	_, err := client.Put(c.ctx, "/more", "room")
	c.must(err)
	c.expect(c.apply(quota(16*api.MiB)), 3, "leaves no room")
}

func TestDefragAndNewSettingsAreUnnoticed(t *testing.T) {
	c := start(t, sandbox.Options{Configure: foundOnNode})
	c.healthy()
	c.bloat(24 * api.MiB)
	leader := c.leader()
	c.unnoticed(func() {
		c.expect(c.Etcdpivot(c.ctx, "defrag"), 0, "WON", "cp-1", "cp-2", "cp-3")
		c.expect(c.apply(func(cfg *api.Cluster) { cfg.Etcd.Timing, cfg.Storage.Quota = api.TimingSlow, api.GiB }), 0)
		c.healthy()
	})
	c.until("every member is small", smallerThan(12*api.MiB))
	c.historyHas("defragment cp-", "defragment cp-", "hand leadership", "defragment "+leader.Name, "restart cp-", "restart cp-", "hand leadership", "restart cp-")
	for _, h := range c.Nodes() {
		equal(t, "the quota of etcd on "+h.Name, c.metric(h, "etcd_server_quota_backend_bytes"), float64(api.GiB))
	}
	// kube-apiserver's compactors learn of ours by this key.
	resp, err := c.etcd().Get(c.ctx, "compact_rev_key")
	c.must(err)
	c.historyHas("compact to revision " + string(resp.Kvs[0].Value))
}

func TestAutomaticDefragWaitsForItsWindow(t *testing.T) {
	c := installed(t, func(cfg *api.Cluster) {
		closed := api.Schedule(fmt.Sprintf("0 %d * * *", (time.Now().UTC().Hour()+12)%24))
		cfg.Maintenance.Defragmentation = api.Defragmentation{MinFree: 4 * api.MiB, Window: api.Window{Schedule: closed}}
	})
	c.bloat(12 * api.MiB)
	c.compactByHand()
	c.until("the space is free, and nothing is planned", func(s api.Status) bool {
		return s.WaitingFor == "" && !slices.ContainsFunc(s.Members, func(m api.MemberStatus) bool { return m.SizeBytes-m.InUseBytes < int64(8*api.MiB) })
	})
	equal(t, "compactions by another", c.metric(c.leader(), `etcdpivot_compactor{by="other"}`), 1)
	c.expect(c.apply(func(cfg *api.Cluster) { cfg.Maintenance.Defragmentation.Window.Schedule = "* * * * *" }), 0)
	c.until("every member is small", smallerThan(4*api.MiB))
}

func TestCompactionStepsInWhenNobodyElseDoes(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: with(foundOnNode, func(cfg *api.Cluster) {
		cfg.Maintenance.Compaction.Retention = api.Duration(5 * time.Second)
	})})
	c.healthy()
	c.seed()
	c.historyHas("compact to revision")
	_, err := c.etcd().Get(c.ctx, "/seed/000", clientv3.WithRev(2))
	if !errors.Is(err, rpctypes.ErrCompacted) {
		t.Errorf("reading an old revision: %v", err)
	}
	equal(t, "compactions by etcdpivot", c.metric(c.leader(), `etcdpivot_compactor{by="etcdpivot"}`), 1)
	c.expect(c.Etcdpivot(c.ctx, "defrag"), 0, "service pauses")
	c.holdsSeed(c.Nodes()...)
}

func (c *cluster) shell(h *sandbox.Host, script string) {
	c.t.Helper()
	c.must(h.Run(c.ctx, sandbox.Command{Args: []string{"sh", "-ec", script, h.DataDir()}}).Err())
}

func TestDiskTooFullToDefragment(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: foundOnNode})
	h := c.Host("cp-2")
	c.shell(h, `mkdir -p "$0"; mount -t tmpfs -o size=100m,mode=700 none "$0"`)
	c.must(c.Resume(c.ctx))
	c.says("cp-2 is blocked", "is full", "make room")
	c.shell(h, `mount -o remount,ro "$0"`)
	c.says("cp-2 is blocked", "read-only file system")
	c.shell(h, `mount -o remount,rw,size=180m "$0"`)
	c.healthy()

	c.bloat(8 * api.MiB)
	c.unnoticed(func() {
		c.expect(c.Etcdpivot(c.ctx, "defrag"), 1, "cp-2 cannot be defragmented: its disk has", "make room there")
	})
	status := c.healthy()
	if member(status, "cp-2").SizeBytes < int64(8*api.MiB) || member(status, "cp-3").SizeBytes >= int64(8*api.MiB) {
		t.Errorf("only cp-2 should have been passed over: %+v", status.Members)
	}
}

func TestDefragWaitsForASnapshotAndRefusesWithoutAMember(t *testing.T) {
	c := installed(t, func(cfg *api.Cluster) { cfg.Maintenance.Defragmentation.MinFree = 4 * api.MiB })
	h := c.follower()
	c.bloat(40 * api.MiB)
	// Nobody reads it, so it stays open.
	reading, hangUp := context.WithCancel(c.ctx)
	defer hangUp()
	_, err := c.etcd(h).SnapshotWithVersion(reading)
	c.must(err)
	c.compactByHand()
	c.says("a snapshot is being read from " + h.Name)
	hangUp()
	c.until("every member is small", smallerThan(4*api.MiB))

	c.must(h.Kill())
	c.says(h.Name + " does not answer")
	c.expect(c.Etcdpivot(c.ctx, "defrag"), 3, h.Name+" does not answer")
}
