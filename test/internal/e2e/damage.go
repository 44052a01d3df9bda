package e2e

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/bitrot"
)

const FragileKey = "/fragile"

// Rot gives the host's member a wrong value.
func (c *Cluster) Rot(h *sandbox.Host) {
	c.T.Helper()
	c.Damaged = true
	_, err := c.EtcdOf().Put(c.Ctx, FragileKey, bitrot.Sound)
	c.Must(err)
	c.Must(bitrot.Strike(c.Ctx, h.DataDir()))
}

func (c *Cluster) HoldsSoundValue(hosts ...*sandbox.Host) {
	c.T.Helper()
	for _, h := range hosts {
		got, err := c.EtcdOf(h).Get(c.Ctx, FragileKey)
		c.Must(err)
		Equal(c.T, "the value on "+h.Name, string(got.Kvs[0].Value), bitrot.Sound)
	}
}

// ReplacesOnly waits for the repair, and checks that every other member is still the same.
func (c *Cluster) ReplacesOnly(h *sandbox.Host, before api.Status) {
	c.T.Helper()
	c.Rejoins(h, before)
	after := c.Healthy()
	for _, m := range before.Members {
		if m.Name != h.Name {
			Equal(c.T, "the member on "+m.Name, Member(after, m.Name).ID, m.ID)
		}
	}
	Equal(c.T, "the alarms", len(after.Alarms), 0)
}

// FilesWithSeed lists the files under those directories that hold etcd's data.
func (c *Cluster) FilesWithSeed(dirs ...string) (found []string) {
	c.T.Helper()
	for _, dir := range dirs {
		err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			content, err := os.ReadFile(path)
			if bytes.Contains(content, []byte("/seed/001")) {
				found = append(found, path)
			}
			return err
		})
		if !errors.Is(err, fs.ErrNotExist) {
			c.Must(err)
		}
	}
	return found
}

// Each script takes a directory as $0. A tmpfs that is mounted in a sandbox is seen only there.
const (
	MoveToSmallDisk = `mkdir "$0.disk"; mount -t tmpfs -o size=1m none "$0.disk"; cp -a "$0/." "$0.disk"; mount --move "$0.disk" "$0"`
	FillDisk        = `cat /dev/zero >"$0/filler" || true`
	EmptyDisk       = `rm -f "$0/filler"`
	MakeReadOnly    = `mount -o remount,bind,ro "$0"`
	MakeWritable    = `mount -o remount,bind,rw "$0"`
)

func (c *Cluster) Destroy(hosts ...*sandbox.Host) {
	c.T.Helper()
	for _, h := range hosts {
		c.Must(errors.Join(h.Kill(), os.RemoveAll(h.DataDir()), os.RemoveAll(filepath.Join(h.Assets(), "state"))))
	}
}

func (c *Cluster) RaiseCorrupt(id api.ID) {
	c.T.Helper()
	_, err := etcdserverpb.NewMaintenanceClient(c.EtcdOf().ActiveConnection()).Alarm(metadata.AppendToOutgoingContext(c.Ctx, "etcdpivot-allow", "yes"), &etcdserverpb.AlarmRequest{
		Action: etcdserverpb.AlarmRequest_ACTIVATE, MemberID: uint64(id), Alarm: etcdserverpb.AlarmType_CORRUPT,
	}, grpc.WaitForReady(true))
	c.Must(err)
}

func Damage(t *testing.T, h *sandbox.Host, pattern string, from int64) {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(h.DataDir(), "member", pattern))
	f, err := os.OpenFile(files[0], os.O_WRONLY, 0)
	if err == nil {
		_, err = f.WriteAt(bytes.Repeat([]byte{0x5a}, 64<<10), from)
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
}
