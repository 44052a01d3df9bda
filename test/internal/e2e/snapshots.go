package e2e

import (
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"filippo.io/age"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// Snapshot is made by stock etcdctl.
func (c *Cluster) Snapshot() string {
	c.T.Helper()
	file := filepath.Join(c.T.TempDir(), "snapshot.db")
	c.Must(c.Client().Run(c.Ctx, sandbox.Command{Args: []string{Etcdctl, "snapshot", "save", file}, Env: c.Client().Env()}).Err())
	return file
}

// SnapshotReport is what the snapshot commands print with -o json.
type SnapshotReport struct {
	Location              string
	Member                netip.Addr
	Compressed, Encrypted bool
	Pruned                []string
	Revision              int64
	Keys                  int
}

func Printed[T any](c *Cluster, result sandbox.Result) (value T) {
	c.T.Helper()
	c.Must(result.Err())
	c.Must(json.Unmarshal([]byte(result.Stdout), &value))
	return value
}

func (c *Cluster) SnapshotReport(args ...string) SnapshotReport {
	c.T.Helper()
	return Printed[SnapshotReport](c, c.Etcdpivot(c.Ctx, append([]string{"snapshot", "-o", "json"}, args...)...))
}

func SnapshotLocations(c *Cluster, listing sandbox.Result) (locations []string) {
	c.T.Helper()
	for _, s := range Printed[[]SnapshotReport](c, listing) {
		locations = append(locations, s.Location)
	}
	return locations
}

func WithoutSchedule(cfg *api.Cluster) { cfg.Backup.Enabled = new(false) }

func NewAgeKey(t *testing.T) (recipient, identityFile string) {
	t.Helper()
	identityFile = filepath.Join(t.TempDir(), "key.txt")
	key, err := age.GenerateX25519Identity()
	if err == nil {
		err = os.WriteFile(identityFile, []byte(key.String()), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return key.Recipient().String(), identityFile
}
