package e2e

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
)

const fragileKey = "/fragile"

// haste has the members compare their data every 2 s, and a replaced credential end after 40 s.
const haste = "ETCDPIVOT_HASTE=15"

// installedWith is installed with that environment on every node.
func installedWith(t *testing.T, env string, configure ...func(*api.Cluster)) *cluster {
	t.Helper()
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: with(append(configure, foundOnNode)...)})
	c.must(c.Client().Start())
	for _, h := range c.Nodes() {
		c.startWith(h, env)
	}
	c.healthy()
	return c
}

// rot gives the host's member a wrong value.
func (c *cluster) rot(h *sandbox.Host) {
	c.t.Helper()
	c.damaged = true
	_, err := c.etcd().Put(c.ctx, fragileKey, bitrot.Sound)
	c.must(err)
	c.must(bitrot.Strike(c.ctx, h.DataDir()))
}

func (c *cluster) holdsSoundValue(hosts ...*sandbox.Host) {
	c.t.Helper()
	for _, h := range hosts {
		got, err := c.etcd(h).Get(c.ctx, fragileKey)
		c.must(err)
		equal(c.t, "the value on "+h.Name, string(got.Kvs[0].Value), bitrot.Sound)
	}
}

// replacesOnly waits for the repair, and checks that every other member is still the same.
func (c *cluster) replacesOnly(h *sandbox.Host, before api.Status) {
	c.t.Helper()
	c.rejoins(h, before)
	after := c.healthy()
	for _, m := range before.Members {
		if m.Name != h.Name {
			equal(c.t, "the member on "+m.Name, member(after, m.Name).ID, m.ID)
		}
	}
	equal(c.t, "the alarms", len(after.Alarms), 0)
}

func (c *cluster) nodesBut(hosts ...*sandbox.Host) []*sandbox.Host {
	return slices.DeleteFunc(c.Nodes(), func(h *sandbox.Host) bool {
		return slices.ContainsFunc(hosts, func(other *sandbox.Host) bool { return other.Name == h.Name })
	})
}

func TestADamagedFollowerIsReplacedAfterACompaction(t *testing.T) {
	c := installed(t)
	before, h := c.healthy(), c.follower()
	report := c.underLoad(func() {
		c.rot(h)
		c.compactByHand()
		c.replacesOnly(h, before)
	})
	equal(t, "failed and lost writes", [2]int{report.Failed, report.Lost}, [2]int{})
	c.holdsSoundValue(c.Nodes()...)
	c.hasSetAside(h, "differed from the majority's", fragileKey)
	c.historyHas("the data of "+h.Name+" differs from the majority's", fragileKey, "remove "+h.Name, "has been replaced")
	c.expect(c.Etcdpivot(c.ctx, "status"), 0, h.Name, fragileKey, filepath.Join(h.DataDir(), "set-aside"))
	c.expect(c.Etcdpivot(c.ctx, "status", "--check"), 0)
	found := c.metric(c.leader(), `etcdpivot_data_difference_timestamp_seconds{host="`+h.Name+`",state="Replaced"}`)
	equal(t, "when the metric says that it was found", int64(found), c.healthy().Differences[0].Found.Unix())
}

func TestTheClientsOfADamagedMemberAreDrainedBeforeItIsRemoved(t *testing.T) {
	c := installedWith(t, haste)
	before := c.healthy()
	h := c.answering(before)
	report := c.underLoad(func() {
		c.rot(h)
		c.replacesOnly(h, before)
	})
	equal(t, "failed and lost writes", [2]int{report.Failed, report.Lost}, [2]int{})
}

// answering returns the host whose member the gateway's clients use.
func (c *cluster) answering(status api.Status) *sandbox.Host {
	c.t.Helper()
	got, err := c.etcd().Get(c.ctx, fragileKey)
	c.must(err)
	return c.Host(status.Members[slices.IndexFunc(status.Members, func(m api.MemberStatus) bool { return uint64(m.ID) == got.Header.MemberId })].Name)
}

func TestADamagedLeaderIsFoundWhenAHealthyNodeReboots(t *testing.T) {
	c := installed(t)
	c.seed()
	before, leader, healthy := c.healthy(), c.leader(), c.follower()
	c.rot(leader)
	c.must(errors.Join(healthy.Kill(), healthy.Start()))
	c.replacesOnly(leader, before)
	c.holdsSoundValue(c.Nodes()...)
	c.holdsSeed(c.Nodes()...)
	equal(t, "what the healthy node has set aside", len(c.setAside(healthy)), 0)
}

func TestADamagedLeaderSeedsNoReinstalledNode(t *testing.T) {
	c := installed(t)
	c.seed()
	leader, empty := c.leader(), c.follower()
	c.rot(leader)
	c.destroy(empty)
	c.must(empty.Start())
	c.says("no majority says whose is right", fragileKey)
	equal(t, "whether the empty node serves", member(c.says("differs"), empty.Name).Serving, false)
	c.expect(c.Etcdpivot(c.ctx, "status", "--check"), 1, "Corrupt data")

	c.stop(leader)
	c.says("no quorum")
	c.follow("Disputed data", t.TempDir(), "WRONG="+leader.Name)
	c.must(leader.Start())
	c.healthy()
	c.holdsSoundValue(c.Nodes()...)
	c.holdsSeed(c.Nodes()...)
}

func TestTheArchiveStartsAgainFromASoundMember(t *testing.T) {
	c := installedWith(t, haste, archiving)
	c.archived(c.put("/first"))
	before, leader := c.healthy(), c.leader()
	c.rot(leader)
	c.replacesOnly(leader, before)
	c.archived(c.put("/last"))
	c.run("restore", "--at", "latest", "--yes")
	c.healthy()
	c.holdsSoundValue(c.Nodes()...)
	equal(t, "the last write", c.has(c.leader(), "/last"), true)
}

func TestAMemberThatLacksRevisionsAtTheSameRaftIndexIsReplaced(t *testing.T) {
	c := installed(t)
	c.seed()
	before, h := c.healthy(), c.follower()
	c.holdsSeed(h)
	c.stop(h)
	c.damaged = true
	db, err := bolt.Open(filepath.Join(h.DataDir(), "member", "snap", "db"), 0o600, nil)
	c.must(err)
	c.must(errors.Join(db.Update(func(tx *bolt.Tx) (err error) {
		for range seeded / 2 {
			last, _ := tx.Bucket([]byte("key")).Cursor().Last()
			err = errors.Join(err, tx.Bucket([]byte("key")).Delete(last))
		}
		return err
	}), db.Close(), h.Start()))
	// The client waits for the port, which opens only for the new member.
	c.holdsSeed(h)
	c.replacesOnly(h, before)
}

func TestANodeWhoseDiskWasRevertedRejoins(t *testing.T) {
	c := installed(t)
	before, h, image := c.healthy(), c.follower(), t.TempDir()
	c.must(h.Freeze())
	c.inDir(image, fmt.Sprintf(`cp -a %q "$0/data"; cp -a %q "$0/assets"`, h.DataDir(), h.Assets()))
	c.must(h.Heal())
	c.seed()
	c.holdsSeed(h)
	c.must(h.Kill())
	c.inDir(image, fmt.Sprintf(`rm -r %[1]q %[2]q; mv "$0/data" %[1]q; mv "$0/assets" %[2]q`, h.DataDir(), h.Assets()))
	c.must(h.Start())
	c.replacesOnly(h, before)
	c.holdsSeed(h)
	c.hasSetAside(h, "as after a revert of its disk")
}

func TestAFalseAlarmIsLiftedAndReplacesNobody(t *testing.T) {
	c := installed(t)
	before, h := c.healthy(), c.follower()
	c.raiseCorrupt(member(before, h.Name).ID)
	c.historyHas("lift the CORRUPT alarm")
	c.put("/afterwards")
	equal(t, "the member that the alarm named", member(c.healthy(), h.Name).ID, member(before, h.Name).ID)
}

func TestAHostThatIsDamagedTwiceIsLeftToAPerson(t *testing.T) {
	c := installedWith(t, haste)
	before, h := c.healthy(), c.follower()
	c.rot(h)
	c.replacesOnly(h, before)
	again := c.healthy()
	c.rot(h)
	id := member(again, h.Name).ID
	c.says(h.Name+" has been damaged twice", "etcdctl member remove "+id.String())
	c.until("it serves no client", func(s api.Status) bool { return member(s, h.Name).ID == id && !member(s, h.Name).Serving })
	c.put("/meanwhile")

	t.Log("It stays out of service across a restart.")
	c.must(errors.Join(h.Kill(), h.Start()))
	c.until("it runs again", func(s api.Status) bool { return member(s, h.Name).SizeBytes > 0 })
	equal(t, "whether it serves", member(c.says("damaged twice"), h.Name).Serving, false)
	// etcd removes a live member only once it has been connected for five seconds.
	time.Sleep(6 * time.Second)
	c.follow("Corrupt data", t.TempDir(), "MEMBER_ID="+id.String())
	c.replacesOnly(h, again)
	equal(t, "the copies that it has kept", len(c.setAside(h)), 2)
}

// With a node dead, nobody can say which of the other two is right, so the wrong value gets into kube-apiserver's cache.
func TestKubeAPIServerForgetsWhatADamagedMemberToldIt(t *testing.T) {
	c := start(t, sandbox.Options{Configure: foundOnNode})
	before, configMaps := c.healthy(), c.published().core.ConfigMaps("default")
	_, err := configMaps.Create(c.ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "it"}, Data: map[string]string{"v": bitrot.Sound}}, metav1.CreateOptions{})
	c.must(err)
	const key = "/registry/configmaps/default/it"
	h := c.answering(before)
	dead := c.nodesBut(h, c.leader())[0]
	c.stop(dead)
	c.damaged = true
	c.must(bitrot.Strike(c.ctx, h.DataDir()))
	cached := func(want string) {
		c.eventually(func() error {
			list, err := configMaps.List(c.ctx, metav1.ListOptions{ResourceVersion: "0", FieldSelector: "metadata.name=it"})
			if err == nil && (len(list.Items) != 1 || list.Items[0].Data["v"] != want) {
				return fmt.Errorf("kube-apiserver's cache has %v", list.Items)
			}
			return err
		})
	}
	c.restartAPIServer()
	cached(bitrot.Rotten)

	file := filepath.Join(t.TempDir(), "snapshot.db")
	if saved := c.ctl(h, "snapshot", "save", file); saved.ExitCode == 0 || !strings.Contains(saved.Stderr, "no majority says") {
		t.Errorf("a snapshot of disputed data gives %+v", saved)
	}
	c.says("no majority says whose is right", "bring "+dead.Name+" back", key)
	c.must(dead.Start())
	c.replacesOnly(h, before)
	cached(bitrot.Sound)
}

func TestALoneMemberGoesOnAndSaysThatNothingIsCompared(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, Nodes: 1, Configure: foundOnNode})
	c.healthy()
	c.until("a snapshot is saved", backedUp)
	c.expect(c.Etcdpivot(c.ctx, "status"), 0, "not compared, because that needs two members")
}
