package integrity

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/bitrot"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

// haste has the members compare their data every 2 s, and a replaced credential end after 40 s.
const haste = "ETCDPIVOT_HASTE=15"

// installedWith is installed with that environment on every node.
func installedWith(t *testing.T, env string, configure ...func(*api.Cluster)) *e2e.Cluster {
	t.Helper()
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: e2e.With(append(configure, e2e.FoundOnNode)...)})
	c.Must(c.Client().Start())
	for _, h := range c.Nodes() {
		c.StartWith(h, env)
	}
	c.Healthy()
	return c
}

func TestADamagedFollowerIsReplacedAfterACompaction(t *testing.T) {
	c := e2e.Installed(t)
	before, h := c.Healthy(), c.Follower()
	report := c.UnderLoad(func() {
		c.Rot(h)
		c.CompactByHand()
		c.ReplacesOnly(h, before)
	})
	e2e.Equal(t, "failed and lost writes", [2]int{report.Failed, report.Lost}, [2]int{})
	c.HoldsSoundValue(c.Nodes()...)
	c.HasSetAside(h, "differed from the majority's", e2e.FragileKey)
	c.HistoryHas("the data of "+h.Name+" differs from the majority's", e2e.FragileKey, "remove "+h.Name, "has been replaced")
	c.Expect(c.Etcdpivot(c.Ctx, "status"), 0, h.Name, e2e.FragileKey, filepath.Join(h.DataDir(), "set-aside"))
	c.Expect(c.Etcdpivot(c.Ctx, "status", "--check"), 0)
	found := c.Metric(c.Leader(), `etcdpivot_data_difference_timestamp_seconds{host="`+h.Name+`",state="Replaced"}`)
	e2e.Equal(t, "when the metric says that it was found", int64(found), c.Healthy().Differences[0].Found.Unix())
}

func TestTheClientsOfADamagedMemberAreDrainedBeforeItIsRemoved(t *testing.T) {
	c := installedWith(t, haste)
	before := c.Healthy()
	h := answering(c, before)
	report := c.UnderLoad(func() {
		c.Rot(h)
		c.ReplacesOnly(h, before)
	})
	e2e.Equal(t, "failed and lost writes", [2]int{report.Failed, report.Lost}, [2]int{})
}

// answering returns the host whose member the gateway's clients use.
func answering(c *e2e.Cluster, status api.Status) *sandbox.Host {
	c.T.Helper()
	got, err := c.EtcdOf().Get(c.Ctx, e2e.FragileKey)
	c.Must(err)
	return c.Host(status.Members[slices.IndexFunc(status.Members, func(m api.MemberStatus) bool { return uint64(m.ID) == got.Header.MemberId })].Name)
}

func TestADamagedLeaderIsFoundWhenAHealthyNodeReboots(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	before, leader, healthy := c.Healthy(), c.Leader(), c.Follower()
	c.Rot(leader)
	c.Must(errors.Join(healthy.Kill(), healthy.Start()))
	c.ReplacesOnly(leader, before)
	c.HoldsSoundValue(c.Nodes()...)
	c.HoldsSeed(c.Nodes()...)
	e2e.Equal(t, "what the healthy node has set aside", len(c.SetAside(healthy)), 0)
}

func TestADamagedLeaderSeedsNoReinstalledNode(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	leader, empty := c.Leader(), c.Follower()
	c.Rot(leader)
	c.Destroy(empty)
	c.Must(empty.Start())
	c.Says("no majority says whose is right", e2e.FragileKey)
	e2e.Equal(t, "whether the empty node serves", e2e.Member(c.Says("differs"), empty.Name).Serving, false)
	c.Expect(c.Etcdpivot(c.Ctx, "status", "--check"), 1, "Corrupt data")

	c.Stop(leader)
	c.Says("no quorum")
	c.Follow("Disputed data", t.TempDir(), "WRONG="+leader.Name)
	c.Must(leader.Start())
	c.Healthy()
	c.HoldsSoundValue(c.Nodes()...)
	c.HoldsSeed(c.Nodes()...)
}

func TestTheArchiveStartsAgainFromASoundMember(t *testing.T) {
	c := installedWith(t, haste, e2e.Archiving)
	c.Archived(c.Put("/first"))
	before, leader := c.Healthy(), c.Leader()
	c.Rot(leader)
	c.ReplacesOnly(leader, before)
	c.Archived(c.Put("/last"))
	c.Run("restore", "--at", "latest", "--yes")
	c.Healthy()
	c.HoldsSoundValue(c.Nodes()...)
	e2e.Equal(t, "the last write", c.Has(c.Leader(), "/last"), true)
}

func TestAMemberThatLacksRevisionsAtTheSameRaftIndexIsReplaced(t *testing.T) {
	c := e2e.Installed(t)
	c.Seed()
	before, h := c.Healthy(), c.Follower()
	c.HoldsSeed(h)
	c.Stop(h)
	c.Damaged = true
	db, err := bolt.Open(filepath.Join(h.DataDir(), "member", "snap", "db"), 0o600, nil)
	c.Must(err)
	c.Must(errors.Join(db.Update(func(tx *bolt.Tx) (err error) {
		for range e2e.Seeded / 2 {
			last, _ := tx.Bucket([]byte("key")).Cursor().Last()
			err = errors.Join(err, tx.Bucket([]byte("key")).Delete(last))
		}
		return err
	}), db.Close(), h.Start()))
	// The client waits for the port, which opens only for the new member.
	c.HoldsSeed(h)
	c.ReplacesOnly(h, before)
}

func TestANodeWhoseDiskWasRevertedRejoins(t *testing.T) {
	c := e2e.Installed(t)
	before, h, image := c.Healthy(), c.Follower(), t.TempDir()
	c.Must(h.Freeze())
	c.InDir(image, fmt.Sprintf(`cp -a %q "$0/data"; cp -a %q "$0/assets"`, h.DataDir(), h.Assets()))
	c.Must(h.Heal())
	c.Seed()
	c.HoldsSeed(h)
	c.Must(h.Kill())
	c.InDir(image, fmt.Sprintf(`rm -r %[1]q %[2]q; mv "$0/data" %[1]q; mv "$0/assets" %[2]q`, h.DataDir(), h.Assets()))
	c.Must(h.Start())
	c.ReplacesOnly(h, before)
	c.HoldsSeed(h)
	c.HasSetAside(h, "as after a revert of its disk")
}

func TestAFalseAlarmIsLiftedAndReplacesNobody(t *testing.T) {
	c := e2e.Installed(t)
	before, h := c.Healthy(), c.Follower()
	c.RaiseCorrupt(e2e.Member(before, h.Name).ID)
	c.HistoryHas("lift the CORRUPT alarm")
	c.Put("/afterwards")
	e2e.Equal(t, "the member that the alarm named", e2e.Member(c.Healthy(), h.Name).ID, e2e.Member(before, h.Name).ID)
}

func TestAHostThatIsDamagedTwiceIsLeftToAPerson(t *testing.T) {
	c := installedWith(t, haste)
	before, h := c.Healthy(), c.Follower()
	c.Rot(h)
	c.ReplacesOnly(h, before)
	again := c.Healthy()
	c.Rot(h)
	id := e2e.Member(again, h.Name).ID
	c.Says(h.Name+" has been damaged twice", "etcdctl member remove "+id.String())
	c.Until("it serves no client", func(s api.Status) bool { return e2e.Member(s, h.Name).ID == id && !e2e.Member(s, h.Name).Serving })
	c.Put("/meanwhile")

	t.Log("It stays out of service across a restart.")
	c.Must(errors.Join(h.Kill(), h.Start()))
	c.Until("it runs again", func(s api.Status) bool { return e2e.Member(s, h.Name).SizeBytes > 0 })
	e2e.Equal(t, "whether it serves", e2e.Member(c.Says("damaged twice"), h.Name).Serving, false)
	// etcd removes a live member only once it has been connected for five seconds.
	time.Sleep(6 * time.Second)
	c.Follow("Corrupt data", t.TempDir(), "MEMBER_ID="+id.String())
	c.ReplacesOnly(h, again)
	e2e.Equal(t, "the copies that it has kept", len(c.SetAside(h)), 2)
}

// With a node dead, nobody can say which of the other two is right, so the wrong value gets into kube-apiserver's cache.
func TestKubeAPIServerForgetsWhatADamagedMemberToldIt(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{Configure: e2e.FoundOnNode})
	before, configMaps := c.Healthy(), c.Published().Core.ConfigMaps("default")
	_, err := configMaps.Create(c.Ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "it"}, Data: map[string]string{"v": bitrot.Sound}}, metav1.CreateOptions{})
	c.Must(err)
	const key = "/registry/configmaps/default/it"
	h := answering(c, before)
	dead := c.NodesBut(h, c.Leader())[0]
	c.Stop(dead)
	c.Damaged = true
	c.Must(bitrot.Strike(c.Ctx, h.DataDir()))
	cached := func(want string) {
		c.Eventually(func() error {
			list, err := configMaps.List(c.Ctx, metav1.ListOptions{ResourceVersion: "0", FieldSelector: "metadata.name=it"})
			if err == nil && (len(list.Items) != 1 || list.Items[0].Data["v"] != want) {
				return fmt.Errorf("kube-apiserver's cache has %v", list.Items)
			}
			return err
		})
	}
	c.RestartAPIServer()
	cached(bitrot.Rotten)

	file := filepath.Join(t.TempDir(), "snapshot.db")
	if saved := c.Ctl(h, "snapshot", "save", file); saved.ExitCode == 0 || !strings.Contains(saved.Stderr, "no majority says") {
		t.Errorf("a snapshot of disputed data gives %+v", saved)
	}
	c.Says("no majority says whose is right", "bring "+dead.Name+" back", key)
	c.Must(dead.Start())
	c.ReplacesOnly(h, before)
	cached(bitrot.Sound)
}

func TestALoneMemberGoesOnAndSaysThatNothingIsCompared(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: e2e.FoundOnNode})
	c.Healthy()
	c.Until("a snapshot is saved", e2e.BackedUp)
	c.Expect(c.Etcdpivot(c.Ctx, "status"), 0, "not compared, because that needs two members")
}
