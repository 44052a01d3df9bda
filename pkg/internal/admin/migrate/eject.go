package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/render"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/members"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/service"
	"github.com/etcdpivot/etcdpivot/pkg/internal/migrate/swap"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fault"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// EjectOptions are those of both steps of an ejection.
type EjectOptions struct {
	// Etcd is the stock version. Zero means that of an ejection that has begun, or else the embedded etcd's.
	Etcd version.Minor
	// Image is that of a node's stock pod.
	Image string
	// Cancel ends an ejection that no node has acted on.
	Cancel bool
	// Yes accepts the losses in the first step, and a pause in service in a node's.
	Yes, DryRun bool
	// Review is shown what the first step gives up, before anything changes.
	Review func(Ejection)
}

// Ejection is the result of one step.
type Ejection struct {
	// Changed is false if an earlier run had taken the step. In a dry run it says whether the step is due.
	Changed bool   `json:"changed"`
	Etcd    string `json:"etcd,omitempty"`
	// Losses are what the user gives up.
	Losses []string `json:"losses,omitempty"`
	// Nodes are those on which eject is still to be run.
	Nodes []string `json:"nodes,omitempty"`
	// Runs is the manifest or unit that runs this node's member.
	Runs string `json:"runs,omitempty"`
}

// Eject takes the step that the bundle is for: the first with the admin bundle, and a node's own with its bundle.
func Eject(ctx context.Context, t admin.Target, opts EjectOptions) (Ejection, error) {
	b, err := bundle.Open(t.Assets)
	if errors.Is(err, bundle.ErrNone) && swap.Ejected(t.Assets) {
		t.Report.Progress("This host has been ejected already.")
		return Ejection{}, nil
	}
	if err == nil && b.HostName != "" && !opts.Cancel {
		return ejectNode(ctx, t, b, opts)
	}
	c, err := admin.Connect(ctx, t)
	if err != nil {
		return Ejection{}, err
	}
	defer c.Close()
	o, err := c.Agents.Observe(ctx)
	if err != nil {
		return Ejection{}, err
	}
	etcd := members.Client{Credentials: c.Bundle.ClientCredentials(), Cluster: o.State.Cluster.ID}
	return ejector{c, etcd}.run(ctx, o, opts)
}

// downgrader is what the first step asks of etcd itself.
type downgrader interface {
	Read(ctx context.Context, endpoints []string) (members.Cluster, error)
	Downgrade(ctx context.Context, cluster members.Cluster, minor string) error
}

// ejector takes the first step of an ejection, or cancels it.
type ejector struct {
	*admin.Cluster
	etcd downgrader
}

func (e ejector) run(ctx context.Context, o view.Observation, opts EjectOptions) (Ejection, error) {
	switch m := o.State.Migration; {
	case opts.Image != "":
		return Ejection{}, fail.Invalid.Errorf("--image belongs to a node's own step; leave it out here")
	case opts.Cancel:
		return Ejection{Changed: m != nil && m.Eject}, e.cancel(ctx, o, opts.DryRun)
	case m != nil && !m.Eject && slices.ContainsFunc(o.MemberStates(), func(s view.MemberState) bool { return s.Report == nil }):
		e.Report.Progress("The adoption is half done, so each node can go back as it is.")
		return Ejection{Etcd: m.Etcd, Nodes: runningNodes(o)}, nil
	}
	return e.begin(ctx, o, opts)
}

func ejectNode(ctx context.Context, t admin.Target, b *bundle.Bundle, opts EjectOptions) (Ejection, error) {
	installed, err := bundle.OpenHost(b.Config().Paths.Assets)
	if err != nil || installed.HostName != b.HostName {
		return Ejection{}, fail.Invalid.Errorf("%s is not installed on this host; run eject there, or use the admin bundle for the first step", b.HostName)
	}
	if o, err := t.Observe(ctx, installed); err == nil && o.State.Newer(installed.State) {
		installed.State = o.State
	}
	// A finished ejection takes the bundle away, so there is always something left to do here.
	result := Ejection{Changed: true}
	if m := installed.State.Migration; m != nil {
		result.Etcd = m.Etcd
		if opts.Etcd != (version.Minor{}) && opts.Etcd.String() != m.Etcd {
			return result, fail.Invalid.Errorf("the cluster goes to etcd %s, which only the step with the admin bundle can change; leave --etcd-version out", m.Etcd)
		}
	}
	result.Runs, err = swap.Eject(ctx, installed, opts.Image, swap.Options{MayPause: opts.Yes, DryRun: opts.DryRun, Report: t.Report})
	return result, err
}

func runningNodes(o view.Observation) (names []string) {
	for _, s := range o.MemberStates() {
		if s.Report != nil {
			names = append(names, s.Name)
		}
	}
	return names
}

func (e ejector) begin(ctx context.Context, o view.Observation, opts EjectOptions) (Ejection, error) {
	embedded, _ := version.ParseMinor(fault.EtcdVersion())
	previous, d := version.Minor{Major: embedded.Major, Minor: embedded.Minor - 1}, o.State
	begun := d.Migration != nil && d.Migration.Eject
	if opts.Etcd == (version.Minor{}) {
		opts.Etcd = embedded
		if begun {
			opts.Etcd, _ = version.ParseMinor(d.Migration.Etcd)
		}
	}
	if opts.Etcd != embedded && opts.Etcd != previous {
		return Ejection{}, fail.Invalid.Errorf(`a running cluster can go to etcd %s or %s; for an older one, use "etcdpivot snapshot convert"`, previous, embedded)
	}
	root, err := e.Bundle.LoadRoot(&d.Config)
	if err != nil {
		return Ejection{}, err
	}
	// In a rerun some nodes may be stock etcd already, and the leader with them.
	request := change.Request{Operations: []change.Operation{change.Eject(opts.Etcd.String())}, DryRun: true}
	due := !begun || d.Migration.Etcd != opts.Etcd.String()
	if due {
		if _, err := e.Agents.Change(ctx, request); err != nil {
			return Ejection{}, err
		}
	}
	result := Ejection{Changed: due, Etcd: opts.Etcd.String(), Losses: lossesOf(d), Nodes: runningNodes(o)}
	opts.Review(result)
	if opts.DryRun {
		return result, nil
	}
	if !opts.Yes {
		return result, fail.Unsafe.Errorf("nothing was changed; pass --yes to give that up")
	}
	request.DryRun = false
	if due {
		reply, err := e.Agents.Change(ctx, request)
		if err != nil {
			return result, err
		}
		d = reply.State
	}
	fault.Point("eject-begun")
	for _, name := range result.Nodes {
		m, _ := d.Migration.MemberOn(name)
		files, err := render.EjectFiles(root, d, m)
		if err == nil {
			err = agentapi.StoreEjectFiles.Send(ctx, e.Agents.Client.To(m.Name, m.Address), files)
		}
		if err != nil {
			return result, fail.Failed.Errorf("%s did not get its files: %w; run this again", name, err)
		}
	}
	fault.Point("eject-files-stored")
	return result, e.awaitStorageVersion(ctx, d, opts.Etcd, embedded)
}

// awaitStorageVersion has etcd rewrite the data for an older version, or stop doing so. It returns once stock etcd could open each copy.
func (e ejector) awaitStorageVersion(ctx context.Context, d state.ClusterState, target, embedded version.Minor) error {
	ctx, cancel := context.WithTimeout(ctx, remote.TimeLeft(ctx, time.Duration(d.Config.RolloutTimeout)))
	defer cancel()
	err := wake.Until(ctx, service.PollInterval, func() error {
		cluster, err := e.etcd.Read(ctx, members.Endpoints(&d.Config, d.Migration.Members))
		if err != nil {
			return err
		}
		downgrading := slices.ContainsFunc(cluster.Members, func(m members.Member) bool { return m.Downgrading })
		if downgrading && target == embedded {
			return e.etcd.Downgrade(ctx, cluster, "")
		}
		for _, m := range cluster.Members {
			if stored, err := version.ParseMinor(m.StorageVersion); err != nil {
				return fmt.Errorf("%s does not answer (%s)", m.Name, m.Problem)
			} else if stored.Compare(target) > 0 && downgrading {
				return fmt.Errorf("%s still has data of etcd %s", m.Name, stored)
			} else if stored.Compare(target) > 0 {
				e.Report.Progress(fmt.Sprintf("Downgrading the data to etcd %s.", target))
				return cmp.Or(e.etcd.Downgrade(ctx, cluster, target.String()), errors.New("the downgrade has only begun"))
			}
		}
		return nil
	})
	if err != nil {
		return fail.Failed.Errorf("the data is not ready for etcd %s (%w); run this again", target, err)
	}
	return nil
}

func (e ejector) cancel(ctx context.Context, o view.Observation, dryRun bool) error {
	request := change.Request{Operations: []change.Operation{change.CancelEject{}}, DryRun: true}
	if _, err := e.Agents.Change(ctx, request); err != nil || dryRun || o.State.Migration == nil || !o.State.Migration.Eject {
		return err
	}
	// The members take a downgrade's calls only during the ejection, so this comes first.
	embedded, _ := version.ParseMinor(fault.EtcdVersion())
	if err := e.awaitStorageVersion(ctx, o.State, embedded, embedded); err != nil {
		return err
	}
	for _, s := range o.MemberStates() {
		// The files may hold the root's key.
		if err := agentapi.StoreEjectFiles.Send(ctx, e.Agents.Client.To(s.Name, s.Address), nil); err != nil {
			return fail.Failed.Errorf("%s keeps the files of the ejection: %w; run this again", s.Name, err)
		}
	}
	request.DryRun = false
	_, err := e.Agents.Change(ctx, request)
	return err
}

// lossesOf lists what stock etcd does not do for this cluster.
func lossesOf(d state.ClusterState) []string {
	cfg := &d.Config
	losses := []string{
		"Nothing replaces a failed member, defragments, or lifts a NOSPACE alarm any more.",
		"Restarts and changes of the leader fail some requests, and each kube-apiserver depends on its own host's member.",
		"Nothing renews certificates. Those that eject issues last a year.",
		"Roles end: every certificate from this CA or a host's issuer can remove members and turn authentication on, and one that names an address can act as a peer.",
		"The gateways go. Any client of one, other than a node's own kube-apiserver, must first be given the members' addresses.",
	}
	for _, r := range d.Retiring() {
		losses = append(losses, fmt.Sprintf("Nothing revokes %s any more.", r))
	}
	if slices.ContainsFunc(d.Tokens, func(t state.Token) bool { return t.Live(time.Now()) }) {
		losses = append(losses, "Tokens no longer expire, and each gives access to all data.")
	}
	if cfg.Backup.On() {
		losses = append(losses, "Scheduled snapshots to "+cfg.Backup.Store+" stop.")
	}
	if cfg.Backup.Continuous.Enabled {
		losses = append(losses, "The continuous archive stops. What it holds stays in the store.")
	}
	if cfg.Publish.On() {
		losses = append(losses, `The Service and Endpoints `+cfg.Publish.Name+` stay, with their finalizer, and are no longer updated. "etcdpivot unpublish" removes them, if run first.`)
	}
	if cfg.Runtime == api.RuntimeStaticPod {
		losses = append(losses, "Each node gets the CA's key, as kubeadm expects.")
	}
	return losses
}
