// Package migrate holds the workflows that take a cluster over from stock etcd, and hand it back.
package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/adoption"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/members"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/swap"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// AdoptOptions name a stock cluster as etcdctl's flags do. What is left out comes from the etcd on this host.
type AdoptOptions struct {
	Out         render.Out
	Endpoints   []string
	Credentials pki.Credentials
	CAKey       string
	// Name is the cluster's name in a new config.
	Name   string
	DryRun bool
}

// Adoption is the plan for taking a stock cluster over.
type Adoption struct {
	// Changed says whether a file was written anew. A dry run cannot tell, and says false.
	Changed   bool   `json:"changed"`
	ClusterID api.ID `json:"clusterID"`
	// Etcd is the minor version of the stock members.
	Etcd string `json:"etcd"`
	// Nodes are in the best order, which has the leader last.
	Nodes  []AdoptedNode `json:"nodes"`
	Config api.Cluster   `json:"config"`
	// Dropped are the members' flags that do not carry over.
	Dropped []string `json:"dropped"`
	// Clients says what to change on those that install does not restart.
	Clients string `json:"clients"`
}

// AdoptedNode is one member's part of an Adoption.
type AdoptedNode struct {
	Name     string `json:"name"`
	MemberID api.ID `json:"memberID"`
	Version  string `json:"version"`
	Leader   bool   `json:"leader"`
	// Done means that etcdpivot runs the member already.
	Done   bool       `json:"done"`
	Bundle bundle.Dir `json:"bundle"`
	// StockDataDir is empty if it cannot be seen from here.
	StockDataDir string `json:"stockDataDir,omitempty"`
	DataDir      string `json:"dataDir"`
}

// Adopt reads a stock cluster, and writes the config and the bundles that take it over. A rerun keeps edits to that config.
func Adopt(ctx context.Context, opts AdoptOptions, report admin.Reporter) (*Adoption, error) {
	local, err := opts.complete(ctx)
	if err != nil {
		return nil, err
	}
	root, err := opts.loadRoot(report)
	if err != nil {
		return nil, err
	}
	cfg, err := api.ReadFile(opts.Out.Config(), api.ForRunning)
	if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ENOTDIR) {
		return nil, err
	}
	opts.Credentials.Cluster = cmp.Or(opts.Name, "etcd")
	if cfg != nil {
		opts.Credentials.Cluster = cfg.Name
		if opts.Name != "" && opts.Name != cfg.Name {
			return nil, fail.Invalid.Errorf("%s names the cluster %q; leave --name out, or give --out another directory", opts.Out.Config(), cfg.Name)
		}
	}
	stock, err := adoption.Inspect(ctx, members.Client{Credentials: opts.Credentials}, opts.Endpoints, root, local)
	if err != nil {
		return nil, err
	}
	derived := cfg == nil
	if derived {
		if cfg, err = stock.Config(opts.Credentials.Cluster); err != nil {
			return nil, err
		}
	} else {
		report.Progress(fmt.Sprintf("Keeping %s. Delete it to derive it again.", opts.Out.Config()))
	}
	d, err := opts.nextState(ctx, stock, *cfg, report)
	if err != nil {
		return nil, err
	}
	if err := bundle.CheckRoot(root, cfg); err != nil {
		return nil, fail.Unsafe.Errorf("%s %w; replace the cluster's CA first", opts.Credentials.CA, err)
	}
	if err := opts.Out.CheckAdoptable(root, cfg); err != nil {
		return nil, err
	}
	for _, warning := range slices.Concat(stock.Warnings, cfg.Warnings()) {
		report.Warn(warning)
	}
	changed := opts.Out.Track()
	if !opts.DryRun {
		if err := opts.write(root, d, derived); err != nil {
			return nil, err
		}
	}
	plan := planOf(stock, cfg, opts.Out)
	plan.Changed = changed()
	return plan, nil
}

// complete fills in what the options leave out, and returns the etcd on this host if there is just one.
func (o *AdoptOptions) complete(ctx context.Context) (local state.Program, _ error) {
	var defaults api.Cluster
	defaults.Default()
	if found := service.Etcd(0).Find(ctx, defaults.Paths.Manifests); len(found) == 1 {
		local = found[0]
	}
	if len(o.Endpoints) == 0 {
		o.Endpoints = local.Flags.List("advertise-client-urls")
	}
	o.Credentials.CA = cmp.Or(o.Credentials.CA, local.Flags.Get("trusted-ca-file"))
	if o.Credentials.Own.Cert == "" {
		// A member's peer certificate is a client certificate too.
		o.Credentials.Own = pki.Files{Cert: local.Flags.Get("peer-cert-file"), Key: local.Flags.Get("peer-key-file")}
	}
	if len(o.Endpoints) == 0 {
		return local, cmp.Or(service.CheckEtcdConfig(ctx, defaults.Paths.Manifests),
			fail.Invalid.Errorf("this host runs no stock etcd, or several; name the cluster with --endpoints, --cacert, --cert, --key and --ca-key"))
	}
	for i, endpoint := range o.Endpoints {
		if strings.HasPrefix(endpoint, "http://") {
			_, err := members.AddressOf(endpoint)
			return local, fail.Unsafe.Wrap(err)
		}
		o.Endpoints[i] = "https://" + strings.TrimPrefix(endpoint, "https://")
	}
	if o.Credentials.CA == "" {
		return local, fail.Invalid.Errorf("the cluster's CA is not known; give --cacert and --ca-key, and a client certificate with --cert and --key")
	}
	if _, err := o.Credentials.EndpointTLS(""); err != nil {
		return local, fail.Invalid.Errorf("%w; check --cacert, --cert and --key, and run as a user who may read them", err)
	}
	return local, nil
}

func (o *AdoptOptions) loadRoot(report admin.Reporter) (pki.Pair, error) {
	files := pki.Files{Cert: o.Credentials.CA, Key: cmp.Or(o.CAKey, strings.TrimSuffix(o.Credentials.CA, filepath.Ext(o.Credentials.CA))+".key")}
	root, err := files.Load()
	if err != nil {
		return root, fail.Unsafe.Errorf("%w; the CA signs each host's certificates, so give its key with --ca-key, as PEM without a passphrase", err)
	}
	if len(root.Chain) > 1 {
		report.Warn(files.Cert + " holds several certificates, and etcdpivot trusts only the first. Clients with a certificate from another lose access.")
	}
	return pki.Pair{Chain: root.Chain[:1], Key: root.Key}, nil
}

// nextState returns the state for the bundles. In a rerun it must replace the one that some hosts have already.
func (o *AdoptOptions) nextState(ctx context.Context, stock *adoption.Stock, cfg api.Cluster, report admin.Reporter) (d state.ClusterState, _ error) {
	for _, m := range stock.Members {
		if n, _ := cfg.Node(m.Name); n.Address != m.Address || len(cfg.Nodes) != len(stock.Members) || cfg.HasBootstrapHost() || cfg.VolumeOf(m.Name).Type != api.VolumeHostPath {
			return d, fail.Invalid.Errorf("%s must have exactly the members as its nodes, such as %s at %s, on HostPath and with no bootstrap host; correct it, or delete it", o.Out.Config(), m.Name, m.Address)
		}
	}
	taken := slices.DeleteFunc(slices.Clone(stock.Members), func(m members.Member) bool { return !m.Ours })
	if b, err := bundle.Open(string(o.Out.Admin())); err == nil {
		if seen, err := (admin.Target{Report: report}).Observe(ctx, b); err == nil && seen.State.Newer(b.State) {
			b.State = seen.State
		}
		d = b.State
		if d.Cluster.ID != stock.ID {
			return d, fail.Unsafe.Errorf("%s holds the bundles of another cluster; give --out another directory", o.Out)
		}
	}
	if len(taken) > 0 {
		if d.Migration == nil || d.Migration.Eject || len(taken) == len(stock.Members) {
			return d, fail.Unsafe.Errorf(`etcdpivot runs %s already; use the admin bundle that adopt wrote, with "etcdpivot status" or "etcdpivot apply"`, taken[0].Name)
		}
		allowed := d.Config
		allowed.Nodes, allowed.ClientPort, allowed.ResourceVersion = cfg.Nodes, cfg.ClientPort, cfg.ResourceVersion
		if !reflect.DeepEqual(allowed, cfg) || slices.ContainsFunc(taken, func(m members.Member) bool { return cfg.VolumeOf(m.Name) != d.Config.VolumeOf(m.Name) }) {
			return d, fail.Unsafe.Errorf(`%s has been taken over, so only clientPort and the other nodes' storage can change now; make other changes with "etcdpivot apply" afterwards`, taken[0].Name)
		}
	}
	next := state.ClusterState{Cluster: stock.Identity(), Term: d.Term, Version: d.Version, Config: d.Config, Level: state.CurrentLevel, Migration: stock.Migration()}
	next.Hosts = d.Hosts
	if len(d.Hosts) == 0 {
		next.Config = api.Cluster{}
	}
	next = next.WithConfigIfChanged(cfg)
	if !reflect.DeepEqual(next, d) {
		next.Term, next.Version = max(stock.Term, d.Term), d.Version+1
	}
	return next, nil
}

func (o *AdoptOptions) write(root pki.Pair, d state.ClusterState, withConfig bool) error {
	if err := o.Out.Adopted(root, d); err != nil || !withConfig {
		return err
	}
	d.Config.ResourceVersion = 0
	text, err := d.Config.YAML()
	if err != nil {
		return err
	}
	return atomicfile.Write(o.Out.Config(), text, atomicfile.Public)
}

func planOf(stock *adoption.Stock, cfg *api.Cluster, out render.Out) *Adoption {
	a := &Adoption{ClusterID: stock.ID, Etcd: stock.Etcd, Config: *cfg, Dropped: append([]string{}, stock.Dropped(cfg)...), Clients: swap.ClientAdvice(cfg)}
	for _, leader := range []bool{false, true} {
		for _, m := range stock.Members {
			if leader == (m.ID == stock.Leader) {
				a.Nodes = append(a.Nodes, AdoptedNode{
					Name: m.Name, MemberID: m.ID, Version: m.Version, Leader: leader, Done: m.Ours, Bundle: out.Host(m.Name),
					StockDataDir: stock.Programs[m.Name].Flags.Get("data-dir"), DataDir: cfg.VolumeOf(m.Name).DataDir,
				})
			}
		}
	}
	return a
}
