package swap

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/members"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// onDisk returns a swap whose host is a temporary directory. Each test must be refused before it asks the cluster.
func onDisk(t *testing.T) (s *swap, root string) {
	root = t.TempDir()
	own := state.Member{ID: 1, Name: self, Address: netip.MustParseAddr("127.0.0.1")}
	cfg := api.Cluster{Name: "test", Nodes: []api.Node{{Name: own.Name, Address: own.Address}}}
	cfg.Paths.Manifests, cfg.Paths.Assets = filepath.Join(root, "manifests"), filepath.Join(root, "assets")
	cfg.Storage.DataDir = filepath.Join(root, "ours")
	cfg.Default()
	b := &bundle.Bundle{Dir: bundle.Dir(cfg.Paths.Assets), HostName: own.Name, State: state.ClusterState{}.WithConfig(cfg)}
	b.State.Migration = &state.Migration{Etcd: "3.6", Members: []state.Member{own}}
	return newSwap(b, own, nil, Options{}), root
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func wantRefusal(t *testing.T, err error, says string) {
	t.Helper()
	if !fail.Unsafe.Is(err) || !strings.Contains(err.Error(), says) {
		t.Errorf("got the %s error %v; want a refusal with %q", fail.KindOf(err), err, says)
	}
}

func TestAnAdoptionIsRefusedForWhatIsOnTheHost(t *testing.T) {
	const manifest = `{"spec": {"containers": [{"name": "etcd", "command": [
		"etcd", "--name=%s", "--data-dir=%s/stock", "--listen-peer-urls=https://127.0.0.9:2380", "%s"]}]}}`
	const db, harmless = "stock/member/snap/db", "--log-level=info"
	for _, c := range []struct {
		says, name, flag string
		manifests, files []string
	}{
		{"no stock etcd runs member cp-1", "cp-9", harmless, []string{"etcd.yaml"}, []string{db}},
		{"remove the copy", self, harmless, []string{"etcd.yaml", "etcd.yaml.old"}, []string{db}},
		{"the member's data is not in", self, harmless, []string{"etcd.yaml"}, nil},
		{"set both, or neither", self, "--wal-dir=/wal", []string{"etcd.yaml"}, []string{db}},
		{"holds other data", self, harmless, []string{"etcd.yaml"}, []string{db, "ours/member/snap/db"}},
		{"also listens on 127.0.0.7:2379", self, "--listen-client-urls=https://127.0.0.7:2379", []string{"etcd.yaml"}, []string{db}},
	} {
		t.Run(c.says, func(t *testing.T) {
			s, root := onDisk(t)
			for _, name := range c.manifests {
				writeFile(t, filepath.Join(s.config().Paths.Manifests, name), fmt.Sprintf(manifest, c.name, root, c.flag))
			}
			for _, name := range c.files {
				writeFile(t, filepath.Join(root, name), "")
			}
			wantRefusal(t, s.planAdoption(t.Context()), c.says)
		})
	}
}

func TestAnEjectionIsRefusedForWhatIsOnTheHost(t *testing.T) {
	s, _ := onDisk(t)
	s.bundle.State.Migration.Eject = true
	_, err := s.planEjection(t.Context(), "")
	wantRefusal(t, err, "has not set this host's member up")

	t.Log("The first step has not stored its files.")
	_, err = s.planStock(t.Context(), members.Member{StorageVersion: "3.6.0"}, "")
	wantRefusal(t, err, "not ready for etcd 3.6")

	t.Log("It has not downgraded the data.")
	writeFile(t, filepath.Join(s.bundle.EjectDir(), "etcd.yaml"), "")
	_, err = s.planStock(t.Context(), members.Member{StorageVersion: "3.7.0"}, "")
	wantRefusal(t, err, "not ready for etcd 3.6")

	t.Log("Another etcd has the name of the manifest that the ejection would write.")
	writeFile(t, filepath.Join(s.config().Paths.Manifests, "etcd.yaml"), "")
	_, err = s.planStock(t.Context(), members.Member{StorageVersion: "3.6.0"}, "")
	wantRefusal(t, err, "is not one that etcdpivot has stopped")
}
