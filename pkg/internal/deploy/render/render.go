// Package render turns a config into bundles, one for the administrator and one for each host, for the render and apply commands.
package render

import (
	"crypto/x509"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Out is a rendered directory.
type Out string

// Admin is the administrator's bundle.
func (o Out) Admin() bundle.Dir { return bundle.Dir(filepath.Join(string(o), "admin")) }

// Host is a host's bundle.
func (o Out) Host(name string) bundle.Dir { return bundle.Dir(filepath.Join(string(o), "hosts", name)) }

// Config is where adopt writes the config that it has derived.
func (o Out) Config() string { return filepath.Join(string(o), "cluster.yaml") }

// RBAC is the publisher's Role and its binding.
func (o Out) RBAC() string { return filepath.Join(string(o), "manifests", "rbac.yaml") }

// Kubeadm is the fragment for kubeadm's ClusterConfiguration.
func (o Out) Kubeadm() string { return filepath.Join(string(o), "kubeadm-etcd.yaml") }

// All writes everything. A rerun keeps the keys that are there.
func (o Out) All(cfg *api.Cluster) error {
	if err := o.checkReusable(cfg); err != nil {
		return err
	}
	// The state that apply has saved says which issuer generations the cluster still accepts.
	applied, _, err := o.Admin().StateFile().Read()
	if err != nil {
		return fail.Invalid.Wrap(err)
	}
	root, err := o.ensureRoot(cfg)
	if err != nil {
		return err
	}
	return o.write(root, state.ClusterState{Config: *cfg, Hosts: applied.Hosts})
}

// Adopted writes everything for a stock cluster, under its own CA. The bundles hold d, and so can never found another.
func (o Out) Adopted(root pki.Pair, d state.ClusterState) error {
	if err := errors.Join(o.Admin().Root().Save(root), o.Admin().StateFile().Write(d)); err != nil {
		return err
	}
	return o.write(root, d)
}

// CheckAdoptable refuses a directory that holds another cluster's keys.
func (o Out) CheckAdoptable(root pki.Pair, cfg *api.Cluster) error {
	if old, err := pki.ReadCert(o.Admin().CAFile()); err == nil && !old.Equal(root.Cert()) {
		return fail.Unsafe.Errorf("%s holds the keys of another CA; give --out another directory", o)
	}
	return o.checkReusable(cfg)
}

func (o Out) write(root pki.Pair, d state.ClusterState) error {
	cfg := &d.Config
	if _, err := o.Admin().Admin().Ensure(root, pki.Admin(cfg.Name)); err != nil {
		return err
	}
	if err := o.Admin().WriteConfig(*cfg); err != nil {
		return err
	}
	for _, host := range cfg.Hosts() {
		// A host that joined by token has drawn its own keys.
		if e := d.Enrolment(host.Name); e.Gone || e.Key != "" {
			continue
		}
		if err := o.WriteHost(root, d, host.Name); err != nil {
			return err
		}
	}
	if err := o.writeCronJob(root, cfg); err != nil {
		return err
	}
	v := view{Cluster: cfg}
	return errors.Join(writeTemplate(o.RBAC(), "rbac.yaml", v), writeTemplate(o.Kubeadm(), "kubeadm-etcd.yaml", v))
}

// KubeadmFragment returns the content of Out.Kubeadm.
func KubeadmFragment(cfg *api.Cluster) ([]byte, error) {
	return execute("kubeadm-etcd.yaml", view{Cluster: cfg})
}

// Overridden reports whether a config other than cfg has been applied to the cluster. The bundles then use the applied one.
func (o Out) Overridden(cfg api.Cluster) bool {
	applied, found, _ := o.Admin().StateFile().Read()
	cfg.ResourceVersion = applied.Config.ResourceVersion
	return found && !reflect.DeepEqual(applied.Config, cfg)
}

func (o Out) checkReusable(cfg *api.Cluster) error {
	if info, err := os.Stat(string(o)); err == nil && !info.IsDir() {
		return fail.Invalid.Errorf("%s is a file; give --out a directory", o)
	}
	if old, err := api.ReadFile(o.Admin().ConfigFile(), api.ForRunning); err == nil && old.Name != cfg.Name {
		return fail.Unsafe.Errorf("%s holds the keys of cluster %q, not %q; give --out another directory", o, old.Name, cfg.Name)
	}
	return nil
}

// ensureRoot never replaces a root that anything may have been signed with.
func (o Out) ensureRoot(cfg *api.Cluster) (pki.Pair, error) {
	files := o.Admin().Root()
	if exists(files.Cert) && exists(files.Key) {
		return o.Admin().LoadRoot(cfg)
	}
	root, err := files.Load()
	if exists(files.Cert) || exists(string(o.Host(""))) {
		return root, fail.Unsafe.Errorf("%w; a new root would not match the bundles in %s, so put the old one back, or give --out another directory", err, o)
	}
	if exists(files.Key) && !pki.IsGeneratedKey(files.Key) {
		return root, fail.Invalid.Errorf("%s has no certificate; put its CA's at %s, or remove it to have a root made", files.Key, files.Cert)
	}
	if root, err = pki.NewRoot(cfg.Name); err != nil {
		return root, err
	}
	return root, files.Save(root)
}

// WriteHost writes one host's bundle. For a running cluster it holds d, and so knows which cluster it is for.
func (o Out) WriteHost(root pki.Pair, d state.ClusterState, name string) error {
	if err := ensureIssuer(root, o.Host(name), d.Config.Name, name, d.Enrolment(name).IssuerGeneration); err != nil {
		return err
	}
	return AroundIssuer(o.Host(name), root.Cert(), d, name)
}

// AroundIssuer writes the rest of a host's bundle, whose issuer is in place.
func AroundIssuer(dir bundle.Dir, root *x509.Certificate, d state.ClusterState, name string) error {
	cfg := &d.Config
	if err := atomicfile.Write(dir.CAFile(), pki.EncodeCerts(root), atomicfile.Public); err != nil {
		return err
	}
	if err := dir.FollowRoots(d); err != nil {
		return err
	}
	host, _ := cfg.Host(name)
	if err := errors.Join(dir.EnsureLeaves(host.Address, cfg.Certificates.Lifetime, bundle.ServerNames(cfg)...), dir.WriteConfig(*cfg)); err != nil {
		return err
	}
	if d.Cluster.Known() {
		if err := dir.StateFile().Write(d); err != nil {
			return err
		}
	}
	return writeWorkloads(dir, cfg, name)
}

func ensureIssuer(root pki.Pair, dir bundle.Dir, cluster, host string, generation int) error {
	if old, err := dir.Issuer().Load(); err == nil {
		if pki.IssuerGeneration(old.Cert()) >= generation {
			generation = pki.IssuerGeneration(old.Cert())
		} else if err := os.RemoveAll(dir.Path(bundle.PrivateDir)); err != nil {
			// Whoever has the revoked bundle has its keys, so the new one shares none.
			return err
		}
	}
	_, err := dir.Issuer().Ensure(root, pki.Issuer(cluster, host, generation))
	return err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
