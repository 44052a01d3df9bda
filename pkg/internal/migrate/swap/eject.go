package swap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// ejectedSuffix and the time follow the name of a bundle that an ejection has put out of use.
const ejectedSuffix = ".ejected-"

// Ejected reports whether an ejection has left a bundle beside that directory.
func Ejected(assets string) bool {
	entries, _ := os.ReadDir(filepath.Dir(filepath.Clean(assets)))
	return slices.ContainsFunc(entries, func(e os.DirEntry) bool { return strings.HasPrefix(e.Name(), filepath.Base(assets)+ejectedSuffix) })
}

// Eject hands the member of an installed bundle to stock etcd, and takes etcdpivot off the host. During an adoption it
// undoes this host's part. Image, if set, is that of the stock pod. It returns the manifest or unit that runs the member.
func Eject(ctx context.Context, b *bundle.Bundle, image string, opts Options) (string, error) {
	own, all := migrating(b)
	s, unlock, err := begin(b, own, all, opts)
	if err != nil {
		return "", err
	}
	defer unlock()
	if s.member.ID == 0 {
		return "", fail.Unsafe.Errorf(`the cluster is not being ejected; first run "etcdpivot eject" with the admin bundle`)
	}
	var stock *stockSetup
	if s.host.Runner == "" || s.host.Runner == state.RunnerEtcdpivot {
		if stock, err = s.planEjection(ctx, image); err != nil {
			return "", err
		}
	}
	s.from, s.to = s.ourSide(), s.stockSide()
	runs := cmp.Or(s.host.Etcd.Manifest, filepath.Base(s.host.Etcd.Unit))
	if s.DryRun {
		return runs, nil
	}
	if stock != nil {
		if err := s.setUp(ctx, stock); err != nil {
			return "", err
		}
		fault.Point("swap-stock-defined")
	}
	if err := s.steps().Run(ctx, s.host.Runner, state.RunnerStock); err != nil {
		return "", err
	}
	return runs, s.uninstall(ctx)
}

// planEjection fills in the journal, and finds what would spoil the swap. It changes nothing.
func (s *swap) planEjection(ctx context.Context, image string) (*stockSetup, error) {
	if !s.node().Defined(ctx) || !s.bundle.State.Migration.Eject && !s.host.Etcd.Exists() {
		return nil, fail.Unsafe.Errorf(`"etcdpivot install" has not set this host's member up; see "By hand" in docs/operate/eject.md`)
	}
	if err := s.steps().CheckAhead(ctx); err != nil {
		return nil, err
	}
	own, _ := s.cluster.last.Member(s.member.Name)
	if server := s.findAPIServer(ctx); server.Exists() || !s.host.APIServer.Exists() || !service.Of(s.host.APIServer, service.APIServer).Defined(ctx) {
		s.host.APIServer = server
	}
	s.host.Runner = state.RunnerEtcdpivot
	stock, err := s.planStock(ctx, own, image)
	if err != nil {
		return nil, err
	}
	return stock, s.ourSide().data.checkMove(s.stockSide().data)
}

// uninstall ends with a rename, so that a later adoption or install finds no trace of this cluster's state.
func (s *swap) uninstall(ctx context.Context) error {
	if !s.host.APIServer.Exists() {
		s.Report.Warn("this host's gateway is being removed. Point any client of it at the members' own addresses.")
	}
	if err := s.removeOurs(ctx); err != nil {
		return err
	}
	fault.Point("swap-ours-removed")
	kept := bundle.Dir(string(s.bundle.Dir) + ejectedSuffix + time.Now().UTC().Format("20060102T150405Z"))
	if err := os.Rename(string(s.bundle.Dir), string(kept)); err != nil {
		return fmt.Errorf("stock etcd runs the member, but the bundle could not be put out of use (%w); delete it", err)
	}
	s.say("The bundle is now %s. Its keys are deleted, because stock etcd would accept them for ever.", kept)
	return errors.Join(atomicfile.SyncDir(filepath.Dir(string(kept))), kept.RemoveKeys())
}
