package upkeep

import (
	"context"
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
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
	"github.com/etcdpivot/etcdpivot/test/internal/livedin"
)

func smallerThan(size api.Size) func(api.Status) bool {
	return func(s api.Status) bool {
		return s.Is(api.ConditionNodesServing) && !slices.ContainsFunc(s.Members, func(m api.MemberStatus) bool { return m.SizeBytes >= int64(size) })
	}
}

func TestChurnFillsTheQuotaAndIsCuredUnattended(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{Configure: e2e.With(e2e.FoundOnNode, e2e.Quota(16*api.MiB))})
	c.Healthy()
	c.Seed()
	configMaps := c.Published().Core.ConfigMaps("default")
	churn := func() error {
		made, err := configMaps.Create(c.Ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{GenerateName: "job-"}, BinaryData: map[string][]byte{"log": e2e.Noise(512 * api.KiB)},
		}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		return configMaps.Delete(c.Ctx, made.Name, metav1.DeleteOptions{})
	}
	_, err := configMaps.Create(c.Ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "live"}}, metav1.CreateOptions{})
	for c.Must(err); err == nil; {
		err = churn()
	}
	if !strings.Contains(err.Error(), "database space exceeded") {
		t.Fatal(err)
	}

	// If free pages filled the file, the first cure needs no compaction. A whole quota more of churn does.
	for range 32 {
		c.Eventually(churn)
	}
	c.HistoryHas("compact to revision")
	c.HistoryHas("defragment cp-", "lift the NOSPACE alarm")
	e2e.Equal(t, "alarms", c.Healthy().Alarms, nil)
	c.HoldsSeed(c.Nodes()...)
	_, err = configMaps.Get(c.Ctx, "live", metav1.GetOptions{})
	c.Must(err)
}

func TestLiveDataThatFillsTheQuotaIsNamedAndGivenMore(t *testing.T) {
	c := e2e.Installed(t, e2e.Quota(16*api.MiB))
	client := c.EtcdOf()
	c.FillWithLiveData()
	defrags := func() (n int) {
		for _, h := range c.Nodes() {
			n += strings.Count(c.Log(h.Name), `"Defragmented"`)
		}
		return n
	}
	before := defrags()
	status := c.Says("that is live data", "/registry/example.io/widgets/ (1", `raise storage.quota with "etcdpivot apply"`)
	e2e.Equal(t, "reason", status.Condition(api.ConditionDegraded).Reason, "NoSpace")
	for _, h := range c.Nodes() {
		c.Answers(h, "/livez", http.StatusOK)
	}
	c.Expect(c.Etcdpivot(c.Ctx, "doctor"), 1, "most of it under /registry/example.io/widgets/")
	e2e.Equal(t, "defragmentations since the verdict", defrags(), before)

	c.Expect(c.Apply(e2e.Quota(64*api.MiB)), 0, "with the new settings", "lift the NOSPACE alarm")
	c.Healthy()
	_, err := client.Put(c.Ctx, "/more", "room")
	c.Must(err)
	c.Expect(c.Apply(e2e.Quota(16*api.MiB)), 3, "leaves no room")
}

func TestDefragAndNewSettingsAreUnnoticed(t *testing.T) {
	db := e2e.Database(t, livedin.Small)
	c := e2e.Start(t, db.Options(sandbox.Options{Configure: e2e.FoundOnNode}))
	c.Must(db.Start(c.Ctx, c.Sandbox))
	c.KubernetesReads(db)
	leader := c.Leader()
	c.Unnoticed(func() {
		c.Expect(c.Etcdpivot(c.Ctx, "defrag"), 0, "WON", "cp-1", "cp-2", "cp-3")
		c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Etcd.Timing, cfg.Storage.Quota = api.TimingSlow, api.GiB }), 0)
		c.Healthy()
	})
	c.Until("every member has lost its free pages", smallerThan(db.InUse))
	c.HoldsDatabase(db, c.Nodes()...)
	c.HistoryHas("defragment cp-", "defragment cp-", "hand leadership", "defragment "+leader.Name, "restart cp-", "restart cp-", "hand leadership", "restart cp-")
	for _, h := range c.Nodes() {
		e2e.Equal(t, "the quota of etcd on "+h.Name, c.Metric(h, "etcd_server_quota_backend_bytes"), float64(api.GiB))
	}
	// kube-apiserver's compactors learn of ours by this key.
	resp, err := c.EtcdOf().Get(c.Ctx, "compact_rev_key")
	c.Must(err)
	c.HistoryHas("compact to revision " + string(resp.Kvs[0].Value))
}

func TestAutomaticDefragWaitsForItsWindow(t *testing.T) {
	c := e2e.Installed(t, func(cfg *api.Cluster) {
		closed := api.Schedule(fmt.Sprintf("0 %d * * *", (time.Now().UTC().Hour()+12)%24))
		cfg.Maintenance.Defragmentation = api.Defragmentation{MinFree: 4 * api.MiB, Window: api.Window{Schedule: closed}}
	})
	c.Bloat(12 * api.MiB)
	c.CompactByHand()
	c.Until("the space is free, and nothing is planned", func(s api.Status) bool {
		return s.WaitingFor == "" && !slices.ContainsFunc(s.Members, func(m api.MemberStatus) bool { return m.SizeBytes-m.InUseBytes < int64(8*api.MiB) })
	})
	e2e.Equal(t, "compactions by another", c.Metric(c.Leader(), `etcdpivot_compactor{by="other"}`), 1)
	c.Expect(c.Apply(func(cfg *api.Cluster) { cfg.Maintenance.Defragmentation.Window.Schedule = "* * * * *" }), 0)
	c.Until("every member is small", smallerThan(4*api.MiB))
}

func TestCompactionStepsInWhenNobodyElseDoes(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.With(e2e.FoundOnNode, func(cfg *api.Cluster) {
		cfg.Maintenance.Compaction.Retention = api.Duration(5 * time.Second)
	})})
	c.Healthy()
	c.Seed()
	c.HistoryHas("compact to revision")
	_, err := c.EtcdOf().Get(c.Ctx, "/seed/000", clientv3.WithRev(2))
	if !errors.Is(err, rpctypes.ErrCompacted) {
		t.Errorf("reading an old revision: %v", err)
	}
	e2e.Equal(t, "compactions by etcdpivot", c.Metric(c.Leader(), `etcdpivot_compactor{by="etcdpivot"}`), 1)
	c.Expect(c.Etcdpivot(c.Ctx, "defrag"), 0, "service pauses")
	c.HoldsSeed(c.Nodes()...)
}

func TestDiskTooFullToDefragment(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: e2e.FoundOnNode})
	h := c.Host("cp-2")
	c.Shell(h, `mkdir -p "$0"; mount -t tmpfs -o size=100m,mode=700 none "$0"`)
	c.Must(c.Resume(c.Ctx))
	c.Says("cp-2 is blocked", "is full", "make room")
	c.Shell(h, `mount -o remount,ro "$0"`)
	c.Says("cp-2 is blocked", "read-only file system")
	c.Shell(h, `mount -o remount,rw,size=180m "$0"`)
	c.Healthy()

	c.Bloat(8 * api.MiB)
	c.Unnoticed(func() {
		c.Expect(c.Etcdpivot(c.Ctx, "defrag"), 1, "cp-2 cannot be defragmented: its disk has", "make room there")
	})
	status := c.Healthy()
	if e2e.Member(status, "cp-2").SizeBytes < int64(8*api.MiB) || e2e.Member(status, "cp-3").SizeBytes >= int64(8*api.MiB) {
		t.Errorf("only cp-2 should have been passed over: %+v", status.Members)
	}
}

func TestDefragWaitsForASnapshotAndRefusesWithoutAMember(t *testing.T) {
	c := e2e.Installed(t, func(cfg *api.Cluster) { cfg.Maintenance.Defragmentation.MinFree = 4 * api.MiB })
	h := c.Follower()
	c.Bloat(40 * api.MiB)
	// Nobody reads it, so it stays open.
	reading, hangUp := context.WithCancel(c.Ctx)
	defer hangUp()
	_, err := c.EtcdOf(h).SnapshotWithVersion(reading)
	c.Must(err)
	c.CompactByHand()
	c.Says("a snapshot is being read from " + h.Name)
	hangUp()
	c.Until("every member is small", smallerThan(4*api.MiB))

	c.Must(h.Kill())
	c.Says(h.Name + " does not answer")
	c.Expect(c.Etcdpivot(c.Ctx, "defrag"), 3, h.Name+" does not answer")
}
