package backups

import (
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/agent/hoststate"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

const (
	// lookLimit bounds a look at a directory store that a user waits for.
	lookLimit = 4 * time.Second
	// listLimit allows for an archive of days on a slow file system.
	listLimit = time.Minute
	// readStall ends the reading of a file that makes no progress, so that the caller can turn to another copy.
	readStall = 30 * time.Second
	// trimLimit bounds the wait for trimming, so that a data disk that hangs does not stop the backups.
	trimLimit = 2 * time.Minute
)

// Store is the host's way to its backup store. It also serves a directory store to other hosts and to commands.
type Store struct {
	Host   *hoststate.Store
	Client *agentapi.Client

	catchUpTrimming func(context.Context) error
	helper          helper
	clock           clock
}

// NewStore starts nothing. Log receives that of its helper processes.
func NewStore(host *hoststate.Store, client *agentapi.Client, catchUpTrimming func(context.Context) error, log io.Writer) *Store {
	return &Store{Host: host, Client: client, catchUpTrimming: catchUpTrimming, helper: helper{log: log}}
}

// awaitTrimming comes before each job that adds to the store. A directory store that is short of room prunes history early,
// which it must not do for room that the agent is about to free.
func (s *Store) awaitTrimming(ctx context.Context) {
	if s.Host.State().Config.Backup.Dir() == "" {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, trimLimit)
	defer cancel()
	_ = s.catchUpTrimming(ctx)
}

func (s *Store) with(ctx context.Context, call func(rpc.Conn) error) error {
	return s.helper.with(ctx, s.Host.State().Config.Backup.Store, call)
}

func shelfOf(d state.ClusterState) backup.Shelf {
	return backup.Shelf{Store: d.Config.Backup.Store, S3: d.Config.Backup.S3, Origin: d.Origin()}
}

// request describes the store and the member as they are now. It leaves the clock's offset 0.
func (s *Store) request() process.BackupRequest {
	d := s.Host.State()
	cfg := d.Config
	return process.BackupRequest{
		Address: s.Host.Record().Address, Ports: cfg.Ports, Credentials: s.Host.Bundle.Credentials(),
		Options: backup.Options{
			Shelf:  shelfOf(d),
			Policy: catalog.PolicyOf(cfg.Backup), Compress: cfg.Backup.Compress, Recipients: cfg.Backup.Recipients,
			Neighbours: []datadir.Dir{s.Host.Dir()}, Quota: cfg.Storage.Quota, OnNode: true,
		},
	}
}

// openOptions says how the host reads a backup. It has a private key only if the user has put one there for drills.
func (s *Store) openOptions(o backup.Options) snapshot.OpenOptions {
	// The data directory is the one place that a node's pod can always write to. The reserve protects the member.
	opts := snapshot.OpenOptions{S3: o.S3, Neighbours: o.Neighbours, Quota: o.Quota, TempDir: s.Host.Dir().Data}
	if _, err := os.Stat(s.Host.Bundle.DrillIdentity()); err == nil {
		opts.IdentityFiles = []string{s.Host.Bundle.DrillIdentity()}
	}
	return opts
}

// list includes the archive. A bucket is the same from everywhere, so the caller lists that itself.
func (s *Store) list(ctx context.Context) (files []state.StoredFile, err error) {
	if s.Host.State().Config.Backup.Dir() == "" {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, listLimit)
	defer cancel()
	err = s.with(ctx, func(conn rpc.Conn) error {
		files, err = process.ListStore.Call(ctx, conn, shelfOf(s.Host.State()))
		return err
	})
	return files, err
}

// read streams a backup of a directory store.
func (s *Store) read(ctx context.Context, name string, w http.ResponseWriter) error {
	if s.Host.State().Config.Backup.Dir() == "" {
		return fail.Stale.Errorf("the store of %s is no directory", s.Host.Name())
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stalled := time.AfterFunc(readStall, cancel)
	defer stalled.Stop()
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(backupLimit))
	return s.with(ctx, func(conn rpc.Conn) error {
		content, err := process.ReadStore.Open(ctx, conn, process.ReadRequest{Shelf: shelfOf(s.Host.State()), Name: name})
		if err != nil {
			return err
		}
		defer content.Close()
		_, err = io.CopyBuffer(w, progress.Reader(content, 0, func(_, _ int64) { stalled.Reset(readStall) }), make([]byte, 256<<10))
		return err
	})
}

func (s *Store) seesProbe(ctx context.Context, probe state.StoreProbe) (bool, error) {
	return isolated(ctx, s, lookLimit, process.SeesProbe, probe)
}

// separateNodes returns those that answer, and do not see a file that this host writes into the directory.
func (s *Store) separateNodes(ctx context.Context, dir string) (blind []string, _ error) {
	probe, d := state.StoreProbe{Dir: dir, Name: rand.Text()}, s.Host.State()
	if _, err := isolated(ctx, s, lookLimit, process.WriteProbe, probe); err != nil {
		return nil, err
	}
	defer func() { _, _ = isolated(context.WithoutCancel(ctx), s, lookLimit, process.RemoveProbe, probe) }()
	ctx, cancel := context.WithTimeout(ctx, lookLimit)
	defer cancel()
	nodes := slices.DeleteFunc(agentapi.Contacts(d, nil, s.Host.Name()), func(c agentapi.Contact) bool { return !d.Wants(c.Host) })
	for answer := range agentapi.AskAll(ctx, s.Client, nodes, agentapi.SeesProbe, probe) {
		if answer.Err == nil && !answer.Reply {
			blind = append(blind, answer.From.Host)
		}
	}
	slices.Sort(blind)
	return blind, nil
}

// CheckShared refuses a directory that the nodes do not share. An empty dir is S3.
func (s *Store) CheckShared(ctx context.Context, dir string) error {
	if dir == "" {
		return nil
	}
	switch blind, err := s.separateNodes(ctx, dir); {
	case err != nil:
		return fail.Unsafe.Errorf("%s cannot write to %s (%w); if that is a new backup.store, apply it first, so that the pods mount it, and turn backup.continuous on afterwards", s.Host.Name(), dir, err)
	case len(blind) > 0:
		return fail.Unsafe.Errorf("backup.continuous needs a store that all nodes share, and a file that %s wrote to %s is not there on %s; use S3, or mount one file system there on every node",
			s.Host.Name(), dir, strings.Join(blind, ", "))
	}
	return nil
}
