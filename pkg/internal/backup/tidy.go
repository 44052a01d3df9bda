package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/catalog"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/snapshot"
)

// Chores is what a node does to its store between snapshots.
type Chores struct {
	Options
	// Open says how a snapshot that has no note is read.
	Open snapshot.OpenOptions
	// Unnoted is the location of the last snapshot that this host saved with an earlier release, if that is its last of all.
	Unnoted string
}

// Tidy reads the snapshots that have no note or have been modified, notes what it finds, and prunes.
func Tidy(ctx context.Context, chores Chores) error {
	w, err := newWriter(chores.Options)
	if err != nil {
		return err
	}
	defer w.store.Close()
	c, err := w.ReadCatalog(ctx, w.store, false)
	if err != nil {
		return err
	}
	last := slices.IndexFunc(c.Snapshots, func(s catalog.Snapshot) bool {
		return s.Name == path.Base(chores.Unnoted) || s.Location == chores.Unnoted
	})
	for _, s := range c.Snapshots {
		// That release pruned by the name alone. What it left from before its last snapshot, it took for this cluster's.
		inherited := last >= 0 && !s.Taken.After(c.Snapshots[last].Taken)
		switch {
		case s.Format > catalog.Format:
		case s.Suspect:
			err = w.judge(ctx, s)
		case s.Reason == "" || s.Origin.Lineage == 0 && inherited:
			err = w.identify(ctx, s, inherited, chores.Open)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: %w", s.Location, err)
		}
	}
	return w.prune(ctx, "")
}

func (w *writer) judge(ctx context.Context, s catalog.Snapshot) error {
	stored, _, err := w.store.Open(ctx, s.Name)
	if err != nil {
		return err
	}
	defer stored.Close()
	sum, _, err := hashAll(ctx, stored)
	if err != nil {
		return err
	}
	return w.store.Write(ctx, s.VerdictName(sum == s.Sum), nil)
}

// identify gives even a snapshot that cannot be read a note, so that it is downloaded only once.
func (w *writer) identify(ctx context.Context, s catalog.Snapshot, inherited bool, opts snapshot.OpenOptions) error {
	identities, err := snapshot.ReadIdentities(opts.IdentityFiles)
	if err != nil {
		return err
	}
	s.Reason = catalog.Found
	opened, err := snapshot.OpenFrom(ctx, w.store.Open, s.Name, s.Location, identities, opts)
	switch {
	case ctx.Err() != nil || errors.Is(err, snapshot.ErrNoSnapshot):
		return ctx.Err()
	case err != nil:
		klog.InfoS("Cannot tell whose a snapshot is", "reason", err)
		inherited = inherited && s.Encrypted
	default:
		s.Origin, s.Revision = opened.Origin, opened.Revision
		_ = opened.Close()
	}
	if s.Origin.Lineage == 0 && inherited {
		s.Origin.Lineage, s.Origin.ID = w.Origin.Lineage, w.Origin.ID
	}
	return w.store.Write(ctx, s.NoteName(), nil)
}

// Copy stores another node's snapshot with its note. It never makes room for it.
func Copy(ctx context.Context, name string, from catalog.Listing, content io.Reader, opts Options) error {
	opts.Policy = catalog.Policy{For: opts.Policy.For}
	w, err := newWriter(opts)
	if err != nil {
		return err
	}
	defer w.store.Close()
	c, err := w.ReadCatalog(ctx, w.store, false, from)
	i := slices.IndexFunc(c.Snapshots, func(s catalog.Snapshot) bool { return s.Name == name })
	if err != nil || i < 0 || c.Snapshots[i].Host == "" {
		// In a store that the nodes share, it is here already.
		return err
	}
	s := c.Snapshots[i]
	s.Reason = cmp.Or(s.Reason, catalog.Found)
	return w.watchdog.Run(ctx, func(ctx context.Context) error {
		return w.put(ctx, &s, func(dst io.Writer, room *budget) error {
			size, err := io.CopyBuffer(room.guard(dst, func() (int64, int64) { return max(int64(room.written), 1), s.Size }), w.watchdog.Reader(content), make([]byte, dbfile.Chunk))
			if err == nil && size != s.Size {
				err = io.ErrUnexpectedEOF
			}
			return err
		})
	})
}
