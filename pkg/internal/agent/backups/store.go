package backups

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/hoststate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// lookLimit bounds a look at a directory store.
const lookLimit = 4 * time.Second

func request(host *hoststate.Store) process.BackupRequest {
	d := host.State()
	cfg := d.Config
	r := process.BackupRequest{
		Store: cfg.Backup.Store, Address: host.Record().Address, Ports: cfg.Ports, Credentials: host.Bundle.Credentials(),
		Options: backup.Options{
			Cluster: cfg.Name, Keep: int(cfg.Backup.Keep), Compress: cfg.Backup.Compress, Recipients: cfg.Backup.Recipients, S3: cfg.Backup.S3,
			Neighbours: []datadir.Dir{host.Dir()}, Quota: cfg.Storage.Quota,
		},
	}
	if cfg.Backup.Continuous.Enabled {
		r.Archive.Cluster, r.Archive.Interval = d.Cluster.ID, cfg.Backup.Continuous.Every()
	}
	return r
}

// spawn keeps the proxy settings, since S3 may need them.
func spawn(ctx context.Context, log io.Writer) (*process.Process, error) {
	return process.SpawnWith(ctx, log, os.Environ())
}

// isolated makes one call to a process of its own, and does not wait for one that is stuck in the store.
func isolated[Req, Reply any](ctx context.Context, log io.Writer, limit time.Duration, m rpc.Method[Req, Reply], req Req) (reply Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	helper, err := spawn(ctx, log)
	if err != nil {
		return reply, err
	}
	defer helper.KillNoWait()
	return m.Call(ctx, helper.Conn, req)
}

// Store looks at the host's directory store for other hosts and for commands.
type Store struct {
	Host   *hoststate.Store
	Client *agentapi.Client
	Log    io.Writer
}

// List returns the snapshots in it.
func (s Store) List(ctx context.Context, _ rpc.None) (stored []state.StoredSnapshot, _ error) {
	if s.Host.State().Config.Backup.Dir() == "" {
		return nil, nil
	}
	infos, err := isolated(ctx, s.Log, lookLimit, process.ListSnapshots, request(s.Host))
	for _, info := range infos {
		stored = append(stored, state.StoredSnapshot{Location: info.Location, Size: info.Size})
	}
	return stored, err
}

// SeesProbe looks for another host's file.
func (s Store) SeesProbe(ctx context.Context, probe state.StoreProbe) (bool, error) {
	return isolated(ctx, s.Log, lookLimit, process.SeesProbe, probe)
}

// CheckShared refuses a directory in which a node that answers does not see what this one has written. An empty dir is S3.
func (s Store) CheckShared(ctx context.Context, dir string) error {
	if dir == "" {
		return nil
	}
	probe, d := state.StoreProbe{Dir: dir, Name: rand.Text()}, s.Host.State()
	if _, err := isolated(ctx, s.Log, lookLimit, process.WriteProbe, probe); err != nil {
		return fail.Unsafe.Errorf("%s cannot write to %s (%w); if that is a new backup.store, apply it first, so that the pods mount it, and turn backup.continuous on afterwards", s.Host.Name(), dir, err)
	}
	defer func() { _, _ = isolated(context.WithoutCancel(ctx), s.Log, lookLimit, process.RemoveProbe, probe) }()
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	nodes := slices.DeleteFunc(agentapi.Contacts(d, nil, s.Host.Name()), func(c agentapi.Contact) bool { return !d.Wants(c.Host) })
	var blind []string
	for answer := range agentapi.AskAll(ctx, s.Client, nodes, agentapi.SeesProbe, probe) {
		if answer.Err == nil && !answer.Reply {
			blind = append(blind, answer.From.Host)
		}
	}
	if slices.Sort(blind); len(blind) > 0 {
		return fail.Unsafe.Wrap(fmt.Errorf("backup.continuous needs a store that all nodes share, and a file that %s wrote to %s is not there on %s; use S3, or mount one file system there on every node",
			s.Host.Name(), dir, strings.Join(blind, ", ")))
	}
	return nil
}
