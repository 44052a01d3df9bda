// Package machines holds the workflows by which one machine is installed, joins, reboots, leaves and is uninstalled.
package machines

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/install"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/token"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/hostaddr"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// JoinOptions say as whom a machine joins, and where its bundle goes.
type JoinOptions struct {
	Token *token.Token
	// Name is the host name if it is empty. Address is found if it is not set.
	Name    string
	Address netip.Addr
	// Out, if set, receives the bundle, and nothing is installed.
	Out     string
	Install install.Options
}

// Joined is a machine that the cluster has enrolled.
type Joined struct {
	// Changed is false if an earlier run had done it all.
	Changed bool       `json:"changed"`
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	Standby bool       `json:"standby"`
	Bundle  string     `json:"bundle"`
	// Files are the manifests or units that are now in place.
	Files []string `json:"files,omitempty"`
}

// Join enrols this machine and installs it. After a kill it goes on with the key that it had drawn, and so takes no second place.
func Join(ctx context.Context, t admin.Target, opts JoinOptions) (*Joined, error) {
	dir, err := opts.Out, error(nil)
	if dir == "" {
		dir, err = install.Locate(opts.Install.Root, opts.Token.Assets)
	}
	if err != nil {
		return nil, err
	}
	j := joiner{JoinOptions: opts, dir: bundle.Dir(dir), issuer: opts.Token.Issuer}
	if err := j.findKey(); err != nil {
		return nil, err
	}
	d, err := j.enrol(ctx, t)
	if err != nil {
		return nil, err
	}
	fault.Point("join-enrolled")
	e := d.Enrolment(j.issuer.Host())
	joined := &Joined{Changed: !j.hasIssuer, Name: e.Name, Address: e.Address, Standby: e.Standby, Bundle: dir}
	if err := j.writeBundle(d); err != nil || opts.Out != "" {
		return joined, err
	}
	fault.Point("join-written")
	t.Assets = dir
	installed, err := Install(ctx, t, opts.Install)
	joined.Files, joined.Changed = installed.Files, joined.Changed || installed.Changed
	return joined, err
}

type joiner struct {
	JoinOptions
	dir bundle.Dir
	// issuer is the token's, with this machine's key.
	issuer pki.Pair
	// drawn means that the key is new, and hasIssuer that an earlier run got as far as the bundle.
	drawn, hasIssuer bool
}

const uninstallFirst = `run "etcdpivot uninstall" first, or give --out another directory`

// findKey takes the key of an earlier run, or draws one.
func (j *joiner) findKey() error {
	if info, err := os.Stat(string(j.dir)); err == nil && !info.IsDir() {
		return fail.Invalid.Errorf("%s is a file; give --out a directory", j.dir)
	}
	earlier, err := pki.ReadIssuer(j.dir.Issuer().Cert)
	j.hasIssuer = err == nil
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(j.dir.ConfigFile()); err == nil {
			return fail.Unsafe.Errorf("%s exists already; %s", j.dir.ConfigFile(), uninstallFirst)
		}
		earlier, err = pki.ReadIssuer(j.dir.Applying().Cert)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		key, keyErr := pki.NewKey()
		hostname, nameErr := os.Hostname()
		j.issuer.HostKey, j.drawn = &pki.HostKey{Host: cmp.Or(j.Name, hostname), Key: key}, true
		err = errors.Join(keyErr, nameErr)
	case err != nil:
		err = fail.Invalid.Wrap(err)
	case j.hasIssuer && (earlier.HostKey == nil || pki.ClusterOf(earlier.Cert()) != pki.ClusterOf(j.issuer.Cert())):
		err = fail.Unsafe.Errorf("%s holds the bundle of %s in cluster %q; %s", j.dir, earlier.Host(), pki.ClusterOf(earlier.Cert()), uninstallFirst)
	default:
		j.issuer.HostKey = earlier.HostKey
		j.issuer.HostKey.Host = cmp.Or(j.Name, earlier.Host())
	}
	if err != nil {
		return err
	}
	return fail.Invalid.Wrap(api.CheckNodeName(j.issuer.Host()))
}

func (j *joiner) enrol(ctx context.Context, t admin.Target) (d state.ClusterState, err error) {
	cluster, err := remote.NewApplicant(j.Token, j.issuer, t.Join)
	if err != nil {
		return d, err
	}
	defer cluster.Close()
	cluster.Waiting = t.Report.Progress
	d, answered, err := cluster.Knock(ctx)
	if err != nil {
		return d, err
	}
	e, enrolled := d.EnrolledWith(j.issuer.HostKey.Fingerprint())
	if j.hasIssuer && !enrolled {
		return d, fail.Unsafe.Errorf("%s holds a bundle that is revoked, or of another cluster; %s", j.dir, uninstallFirst)
	}
	// Whatever would stop this machine from serving is found before it takes a place.
	if !enrolled {
		if e.Address, err = j.chooseAddress(d.Config, answered); err == nil {
			err = j.checkFit(&d.Config, e.Address)
		}
		if err == nil {
			err = j.dir.Applying().Save(j.issuer)
		}
		if err != nil {
			return d, err
		}
	}
	fault.Point("join-drawn")
	d, err = cluster.Enrol(ctx, e.Address)
	if j.drawn && (fail.Refusal(err) || fail.Invalid.Is(err)) {
		_ = os.Remove(j.dir.Applying().Key)
		j.dir.RemoveIfEmpty()
	}
	return d, err
}

// chooseAddress goes by machineNetworks, or else by the network over which this machine has reached the cluster.
func (j *joiner) chooseAddress(cfg api.Cluster, answered string) (netip.Addr, error) {
	local, err := hostaddr.Read()
	if err != nil {
		return netip.Addr{}, err
	}
	preferred := j.Address
	if preferred.IsValid() && !local.Has(preferred) {
		return preferred, fail.Invalid.Errorf("--address: %s is on none of this machine's interfaces; name one that is, or leave it out", preferred)
	}
	if !preferred.IsValid() && len(cfg.MachineNetworks) == 0 {
		// Connecting a UDP socket only looks the route up.
		route, err := net.Dial("udp", net.JoinHostPort(answered, "9"))
		if err != nil {
			return preferred, err
		}
		defer route.Close()
		preferred = route.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
		cfg.MachineNetworks = local.NetworksOf(preferred)
	}
	chosen, err := local.Choose(&cfg, "", preferred)
	return chosen, fail.Invalid.Wrap(err)
}

func (j *joiner) checkFit(cfg *api.Cluster, address netip.Addr) error {
	leaf, err := j.issuer.Issue(pki.Host(j.issuer.Host(), address, time.Hour), nil)
	if err == nil {
		_, err = pki.Verify(leaf.Chain, j.Token.Root, x509.ExtKeyUsageServerAuth)
	}
	if err != nil {
		return fail.Invalid.Errorf("the root cannot vouch for %s at %s (%w); choose another --name or --address", j.issuer.Host(), address, err)
	}
	if j.Out == "" {
		_, err = install.Place(cfg, j.Install.Root)
	}
	return err
}

func (j *joiner) writeBundle(d state.ClusterState) error {
	name := j.issuer.Host()
	if kept, _ := j.dir.StateFile().ReadOrZero(); kept.Newer(d) {
		d = kept
	}
	j.issuer.HostKey.Generation = d.Enrolment(name).IssuerGeneration
	if !j.hasIssuer {
		if err := j.dir.Issuer().Save(j.issuer); err != nil {
			return err
		}
	}
	fault.Point("join-issuer")
	if err := render.AroundIssuer(j.dir, j.Token.Root, d, name); err != nil {
		return err
	}
	return os.RemoveAll(j.dir.Applying().Key)
}
