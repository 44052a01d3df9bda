package install

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
)

// unitLinkDirs are where "systemctl enable" links a unit, wherever its file is.
var unitLinkDirs = []string{"/etc/systemd/system", "/etc/systemd/system/multi-user.target.wants"}

// Conflict returns the error with which an install of b under root would refuse to harm what is there. It writes nothing.
func Conflict(b *bundle.Bundle, root string) error {
	assets, err := Place(b.Config(), root)
	if assets == "" {
		return err
	}
	return cmp.Or(checkPlace(b, assets), err)
}

// Place returns the directory under root that a bundle is installed in. It refuses a machine whose pods or units run another.
func Place(cfg *api.Cluster, root string) (bundle.Dir, error) {
	target, err := fileSystemAt(root)
	if err != nil {
		return "", err
	}
	assets, err := target.locate(cfg.Paths.Assets)
	for _, file := range claimedFiles(cfg) {
		if err == nil {
			err = checkOwner(target, file, assets)
		}
	}
	return bundle.Dir(assets), err
}

// claimedFiles lists where a pod or unit of one of our names may be. The names are fixed, so they serve one cluster.
func claimedFiles(cfg *api.Cluster) (files []string) {
	dirs := []string{Dir(cfg)}
	if cfg.Runtime == api.RuntimeSystemd {
		dirs = append(dirs, unitLinkDirs...)
	}
	for _, dir := range dirs {
		for _, w := range render.Workloads(cfg.Runtime, "") {
			for _, name := range w.FileNames() {
				files = append(files, filepath.Join(dir, name))
			}
		}
	}
	return files
}

// checkOwner refuses a file that runs another bundle than the one at assets, unless that bundle is gone.
func checkOwner(target fileSystem, file, assets string) error {
	located, err := target.locate(file)
	if err != nil {
		return err
	}
	content, err := os.ReadFile(located)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	runs := render.AssetsOf(file, content)
	if err != nil || runs == "" {
		return err
	}
	other, err := target.locate(runs)
	if err != nil || bundle.Dir(other).Is(assets) {
		return err
	}
	switch issuer, err := pki.ReadIssuer(bundle.Dir(other).Issuer().Cert); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return fail.Unsafe.Wrap(problem.OtherBundleRuns.New("%s runs the bundle %s, which cannot be read (%w)", located, runs, err))
	default:
		return fail.Unsafe.Wrap(problem.OtherBundleRuns.New("%s runs %s of cluster %q, from the bundle %s", located, issuer.Host(), pki.ClusterOf(issuer.Cert()), runs))
	}
}

// checkPlace refuses to mix one host's keys with another's records.
func checkPlace(b *bundle.Bundle, to bundle.Dir) error {
	old, err := pki.ReadIssuer(to.Issuer().Cert)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	root, err := pki.ReadCert(b.CAFile())
	if err != nil {
		return err
	}
	issuer, err := pki.ReadIssuer(b.Issuer().Cert)
	if err != nil {
		return err
	}
	// A host that was off while the root was replaced gets a bundle of the new root, which revokes its own.
	kept, _ := to.StateFile().ReadOrZero()
	reissued := kept.Cluster.Known() && kept.Cluster.Lineage == b.State.Cluster.Lineage && issuer.Generation() > old.Generation()
	switch {
	case old.Cert().CheckSignatureFrom(root) != nil && !reissued, pki.ClusterOf(old.Cert()) != pki.ClusterOf(issuer.Cert()):
		return fail.Unsafe.Wrap(problem.OtherBundleInstalled.New("%s holds a bundle of another cluster, named %q", to, pki.ClusterOf(old.Cert())))
	case old.Host() != b.HostName:
		return fail.Unsafe.Wrap(problem.OtherBundleInstalled.New("%s holds the bundle of %s, not of %s", to, old.Host(), b.HostName))
	case old.Generation() > issuer.Generation():
		return fail.Unsafe.Wrap(problem.BundleOutdated.New("%s holds a newer bundle, which revoked this one", to))
	}
	return nil
}
