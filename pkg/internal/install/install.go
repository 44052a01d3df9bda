// Package install puts a host's bundle in its place, and its static pods or systemd units in force.
package install

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/render"
)

// Run installs b under root, which is "/" for this machine, and returns the files put in force.
// A rerun changes nothing that is already right, and keeps the host's records.
func Run(ctx context.Context, b *bundle.Bundle, root string) ([]string, error) {
	cfg := b.Config()
	to := bundle.Dir(filepath.Join(root, cfg.Paths.Assets))
	if err := checkPlace(b, to); err != nil {
		return nil, err
	}
	workloads := render.Workloads(cfg.Runtime, b.HostName)
	if err := copyBundle(b, to, workloads); err != nil {
		return nil, err
	}
	dir := cfg.Paths.Manifests
	if cfg.Runtime == api.RuntimeSystemd {
		dir = cfg.Paths.Units
		if err := copyBinary(filepath.Join(root, cfg.Paths.Binary)); err != nil {
			return nil, err
		}
	}
	var files []string
	for _, w := range workloads {
		file := filepath.Join(root, dir, w.File)
		if err := copyFile(to.Path(w.Dir, w.File), file, atomicfile.Public); err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	if cfg.Runtime == api.RuntimeSystemd {
		return files, enable(ctx, root, workloads)
	}
	return files, nil
}

// checkPlace refuses to mix one host's keys with another's records.
func checkPlace(b *bundle.Bundle, to bundle.Dir) error {
	old, err := pki.ReadCert(to.Issuer().Cert)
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
	issuer, err := pki.ReadCert(b.Issuer().Cert)
	if err != nil {
		return err
	}
	const cure = "nothing was changed. If that is no longer wanted, stop its pods or units, move the directory away, and run install again"
	switch {
	case old.CheckSignatureFrom(root) != nil:
		return fail.Unsafe.Errorf("%s holds a bundle of another cluster; %s", to, cure)
	case old.Subject.CommonName != b.HostName:
		return fail.Unsafe.Errorf("%s holds the bundle of %s, not of %s; %s", to, old.Subject.CommonName, b.HostName, cure)
	case pki.Edition(old) > pki.Edition(issuer):
		return fail.Unsafe.Errorf("%s holds a newer bundle, which revoked this one; use the newer one", to)
	}
	return nil
}

func copyBundle(b *bundle.Bundle, to bundle.Dir, workloads []render.Workload) error {
	errs := []error{
		copyFile(b.CAFile(), to.CAFile(), atomicfile.Public),
		copyFile(b.Issuer().Key, to.Issuer().Key, atomicfile.Secret),
		// The gateway's pod mounts it inside a read-only mount, where it could not be created.
		atomicfile.MkdirAll(to.Path(bundle.GatewayDir), atomicfile.Public),
	}
	for _, w := range workloads {
		errs = append(errs, copyFile(b.Path(w.Dir, w.File), to.Path(w.Dir, w.File), atomicfile.Public))
	}
	record, _, recordErr := to.RecordFile().Read()
	kept, found, desiredErr := to.DesiredFile().Read()
	if err := errors.Join(append(errs, recordErr, desiredErr)...); err != nil {
		return err
	}
	if !found {
		if err := to.WriteConfig(*b.Config()); err != nil {
			return err
		}
	}
	if b.Desired.Newer(kept) {
		if err := to.DesiredFile().Write(b.Desired); err != nil {
			return err
		}
	}
	// The leaves are issued here, not copied, so that a rerun cannot undo a renewal.
	if host, _ := b.Config().Host(b.HostName); !record.Address.IsValid() {
		record.Address = host.Address
	}
	return to.EnsureLeaves(record.Address)
}

func copyFile(from, to string, mode fs.FileMode) error {
	data, err := os.ReadFile(from)
	if err != nil {
		return fmt.Errorf("%w; copy the whole bundle to this host again", err)
	}
	return atomicfile.Write(to, data, mode)
}

func copyBinary(to string) error {
	path, err := os.Executable()
	if err != nil || path == to {
		return err
	}
	self, err := os.Open(path)
	if err != nil {
		return err
	}
	defer self.Close()
	return atomicfile.Stream(to, 0o755, func(w io.Writer) error {
		_, err := io.Copy(w, self)
		return err
	})
}

// enable also starts the units, unless root is another machine's file system.
func enable(ctx context.Context, root string, workloads []render.Workload) error {
	args := []string{"enable", "--root", root}
	if filepath.Clean(root) == "/" {
		args = []string{"enable", "--now"}
	}
	for _, w := range workloads {
		args = append(args, w.File)
	}
	if out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("the units are in place, but systemctl could not enable them (%w): %s", err, out)
	}
	return nil
}
