package snapshots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
)

// ListTimeout is how long a node may take to list its store.
const ListTimeout = 15 * time.Second

// StoreOptions choose the backups of one cluster in one store. What is left empty comes from the bundle.
type StoreOptions struct {
	Store string
	// Cluster is a name, or an ID that the cluster has had.
	Cluster string
	// RequireBundle makes a missing bundle an error. Otherwise Store alone is enough, as it must be after a disaster.
	RequireBundle bool
}

// ID is 0 unless Cluster could be an ID.
func (o StoreOptions) ID() (id api.ID) {
	const shortest = 8
	if len(o.Cluster) >= shortest {
		_ = id.UnmarshalText([]byte(o.Cluster))
	}
	return id
}

// Stores is every place that a command can reach and that may hold backups: one store, and the nodes' own directories.
type Stores struct {
	admin.Target
	opts StoreOptions
	// shelf has the bundle's cluster as its origin, as far as that is known.
	shelf backup.Shelf
	nodes []backup.Node
	// Unlisted are the nodes that have a snapshot by their own report, and that have not listed their stores.
	Unlisted []view.Host
	// connection and library are set if they are the caller's to close.
	connection *admin.Cluster
	library    *backup.Library
}

func (s *Stores) Close() {
	if s.connection != nil {
		s.connection.Close()
	}
	if s.library != nil {
		s.library.Close()
	}
}

// findStores asks the bundle's cluster, unless the options name a store that is not its own.
func findStores(ctx context.Context, t admin.Target, opts StoreOptions) (*Stores, error) {
	s := &Stores{Target: t, opts: opts, shelf: backup.Shelf{Store: opts.Store, S3: bundle.S3Of(t.Assets)}}
	b, err := bundle.Open(t.Assets)
	if err != nil {
		_, absent := os.Stat(bundle.Dir(t.Assets).ConfigFile())
		if opts.Store == "" || opts.Cluster == "" && (absent == nil || opts.RequireBundle) {
			return nil, fmt.Errorf("%w, or give --store and --cluster", err)
		}
		return s, nil
	}
	s.shelf.Store, s.shelf.Origin = cmp.Or(opts.Store, b.Config().Backup.Store), b.State.Origin()
	c, err := t.ConnectWith(b)
	if err != nil {
		// The store can be read without a certificate.
		return s, nil
	}
	s.connection, s.shelf.Origin.Lineage = c, c.Agents.Client.Lineage()
	if s.shelf.Store != b.Config().Backup.Store {
		return s, nil
	}
	asking, cancel := context.WithTimeout(ctx, admin.CallTimeout)
	defer cancel()
	if o, err := c.Agents.Observe(asking); err == nil {
		s = StoresOf(ctx, c, o, opts)
		s.connection = c
	} else if b.Config().Backup.Dir() != "" {
		t.Report.Progress("No node answers, so only this machine's store is read.")
	}
	return s, nil
}

// StoresOf goes by the running config, because the bundle's may name a store that is no longer written to.
func StoresOf(ctx context.Context, c *admin.Cluster, o view.Observation, opts StoreOptions) *Stores {
	cfg := o.State.Config
	cfg.Default()
	s := &Stores{Target: c.Target, opts: opts}
	s.shelf = backup.Shelf{Store: cmp.Or(opts.Store, cfg.Backup.Store), S3: cfg.Backup.S3, Origin: o.State.Origin()}
	if dir := (api.Backup{Store: s.shelf.Store}).Dir(); dir == "" || filepath.Clean(dir) != filepath.Clean(cfg.Backup.Dir()) {
		return s
	}
	ctx, cancel := context.WithTimeout(ctx, ListTimeout)
	defer cancel()
	for answer := range agentapi.AskAll(ctx, c.Agents.Client, remote.Answering(o), agentapi.ListStore, state.StoreRequest{}) {
		if answer.Err == nil {
			s.nodes = append(s.nodes, backup.Node{Host: answer.From.Host, Files: answer.Reply, Open: func(ctx context.Context, name string) (io.ReadCloser, error) {
				return agentapi.ReadStore.Open(ctx, c.Agents.Client.Via(answer.From), name)
			}})
		}
	}
	slices.SortFunc(s.nodes, func(a, b backup.Node) int { return cmp.Compare(a.Host, b.Host) })
	for _, n := range cfg.Nodes {
		if slices.ContainsFunc(s.nodes, func(listed backup.Node) bool { return listed.Host == n.Name }) {
			continue
		}
		if o.State.Cluster.Known() {
			c.Report.Progress(n.Name + " has not listed its snapshots.")
		}
		if h := o.Host(n.Name); h.Report != nil && h.Report.Backup.Location != "" {
			s.Unlisted = append(s.Unlisted, h)
		}
	}
	return s
}

// names returns those of the clusters that the options may mean.
func (s *Stores) names(ctx context.Context) ([]string, error) {
	own := s.shelf.Origin.Cluster
	if name := cmp.Or(s.opts.Cluster, own); name != "" && (s.opts.ID() == 0 || name == own) {
		return []string{name}, nil
	}
	names, err := s.library.Names(ctx)
	if err != nil && len(s.nodes) == 0 {
		return nil, err
	}
	if slices.Contains(names, s.opts.Cluster) {
		return []string{s.opts.Cluster}, nil
	}
	if own != "" && !slices.ContainsFunc(names, func(name string) bool { return catalog.SameCluster(name, own) }) {
		names = append(names, own)
	}
	return names, nil
}

// Shelved is the backups under one name.
type Shelved struct {
	backup.Library
	Name string
	// Chosen is the lineage that the options name by an ID, if they do.
	Chosen api.ID
}

// Browse returns the backups under each name that the options may mean.
func (s *Stores) Browse(ctx context.Context) (all []Shelved, _ error) {
	opened, err := backup.OpenLibrary(s.shelf, s.nodes...)
	if err != nil {
		return nil, err
	}
	s.library = &opened
	names, err := s.names(ctx)
	for _, name := range names {
		origin := s.shelf.Origin
		if !catalog.SameCluster(name, origin.Cluster) {
			origin = state.Origin{Cluster: name}
		}
		library, err := opened.Browse(ctx, origin)
		if err != nil {
			return all, err
		}
		found := Shelved{Library: library, Name: origin.Cluster}
		if s.opts.Cluster != "" && s.opts.Cluster != name {
			found.Chosen = library.LineageOf(s.opts.ID())
			if found.Chosen == 0 {
				continue
			}
		}
		all = append(all, found)
		if library.Unlisted != nil {
			s.Report.Warn(fmt.Sprintf("only the nodes' stores are read: %v", library.Unlisted))
		}
	}
	return all, err
}

// History returns the backups of the one cluster that the options mean. A rescue must not guess between two clusters of one name.
func (s *Stores) History(ctx context.Context, rescue bool) (Shelved, error) {
	all, err := s.Browse(ctx)
	switch {
	case err != nil:
		return Shelved{}, err
	case len(all) > 1:
		return Shelved{}, fail.Invalid.Errorf("%s holds snapshots of both %s and %s; choose with --cluster", s.shelf.Store, all[0].Name, all[1].Name)
	case len(all) == 0 || len(all[0].Snapshots) == 0:
		return Shelved{}, fmt.Errorf(`%s; check --store, or run "etcdpivot snapshot save"`, s.whyEmpty())
	}
	found := all[0]
	lineage, err := s.lineageIn(found, rescue)
	found.Catalog, _ = found.HistoryOf(lineage)
	return found, err
}

func (s *Stores) lineageIn(found Shelved, rescue bool) (api.ID, error) {
	heir, hasHeir := found.Heir()
	own := s.shelf.Origin.Lineage
	if !catalog.SameCluster(found.Name, s.shelf.Origin.Cluster) {
		own = 0
	}
	history, others := found.HistoryOf(own)
	switch {
	case found.Chosen != 0:
		return found.Chosen, nil
	case own != 0 && len(others) == 0:
		return own, nil
	case hasHeir && (own == 0 || heir == 0 && len(history.Snapshots) == 0):
		return heir, nil
	case !rescue && own != 0 && len(history.Snapshots) > 0:
		s.warnOfOthers(others)
		return own, nil
	case !rescue && hasHeir:
		s.Report.Warn(fmt.Sprintf("the store holds no snapshot of this cluster, so those of the one that was founded as %s are read.", heir))
		return heir, nil
	}
	var choices []string
	for _, l := range found.Lineages() {
		choices = append(choices, l.String())
	}
	which := ""
	if own != 0 {
		which = fmt.Sprintf("; this cluster was founded as %s", own)
	}
	return 0, fail.Unsafe.Errorf("%s holds backups of another cluster with the same name, so choose whose data you want: it has %s%s", s.shelf.Store, strings.Join(choices, ", and "), which)
}

func (s *Stores) warnOfOthers(others []catalog.Lineage) {
	for _, other := range others {
		s.Report.Warn(fmt.Sprintf("the store also holds %s.", other))
	}
}

func (s *Stores) whyEmpty() string {
	whose := cmp.Or(s.opts.Cluster, s.shelf.Origin.Cluster, "any cluster")
	if dir := (api.Backup{Store: s.shelf.Store}).Dir(); dir != "" {
		if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
			return fmt.Sprintf("%s does not exist, and so holds no snapshot of %s", s.shelf.Store, whose)
		}
	}
	return fmt.Sprintf("%s holds no snapshot of %s", s.shelf.Store, whose)
}
