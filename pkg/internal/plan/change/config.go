package change

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func init() {
	// The config comes first, because it may add the node whose bundle is issued again.
	register[Configure]("config")
	register[Reissue]("reissue")
}

// Configure replaces the config. Its ResourceVersion, if set, must be the present one.
type Configure struct{ api.Cluster }

func (Configure) scope() scope { return planned }
func (Configure) describe(to state.ClusterState) string {
	return fmt.Sprintf("the config is at version %d", to.Config.ResourceVersion)
}
func (c Configure) apply(d *draft) error {
	cfg, err := withJoinedNodes(d.o, c.Cluster)
	if err != nil {
		return err
	}
	// The gateway image must not follow the image by default: that would restart every gateway at its host's next
	// install. A config with a resource version is a copy of the running one, which sets the gateway image explicitly.
	if cfg.GatewayImage == cfg.Image && cfg.ResourceVersion == 0 {
		cfg.GatewayImage = d.to.Config.GatewayImage
	}
	if err := d.checkConfig(cfg); err != nil {
		return err
	}
	d.to = withRollout(d.o, d.to, cfg).WithConfigIfChanged(cfg).WithVacancyFilled()
	raises := func(s view.MemberState) bool { return s.Report != nil && s.Report.Settings.Quota < cfg.Storage.Quota }
	d.seeksRoom = d.seeksRoom || d.o.Count(raises) > 0
	return nil
}

// Reissue names hosts whose bundles are lost, and revokes those bundles.
type Reissue []string

func (Reissue) scope() scope { return planned }
func (hosts Reissue) describe(state.ClusterState) string {
	return "the bundle of " + strings.Join(hosts, ", ") + " is issued again"
}
func (hosts Reissue) apply(d *draft) error {
	if err := d.requireAdmin("issuing a bundle"); err != nil {
		return err
	}
	for _, name := range hosts {
		if !d.to.Wants(name) {
			return fail.Invalid.Errorf("%s is not a node in the config; name one that is", name)
		}
		if d.o.Count(func(s view.MemberState) bool { return s.Name == name && s.Healthy }) > 0 {
			return fail.Unsafe.Errorf("%s is running, and a new bundle revokes the one it uses; stop it first", name)
		}
		d.to = d.to.WithEnrolment(d.to.Enrolment(name).Reissued())
		d.to = d.to.WithoutRetirements(func(r state.Retirement) bool { return r.Host == name })
		// It may be another machine, so earlier damage no longer counts against it.
		d.to.Differences = d.to.Differences.Without(func(found state.Difference) bool { return found.Host == name && found.Replaced })
	}
	return nil
}

func (d *draft) checkConfig(cfg api.Cluster) error {
	o, old := d.o, d.o.State.Config
	if problems := cfg.Validate(); len(problems) > 0 {
		return fail.Invalid.Wrap(problems)
	}
	var moved int
	for _, n := range cfg.Hosts() {
		was, known := old.Host(n.Name)
		switch {
		case !known && n.Name == api.BootstrapName:
			return fail.Invalid.Errorf("bootstrap: the cluster is founded, and cannot be given a bootstrap host; leave the section as it is")
		case !known && !d.admin:
			return d.requireAdmin("adding " + n.Name + " enrols a host, which")
		case known && was.Address.IsValid() && n.Address.IsValid() && was.Address != n.Address:
			moved++
		}
		if _, member := o.MemberOn(n.Name); member && old.VolumeOf(n.Name) != cfg.VolumeOf(n.Name) {
			return fail.Unsafe.Errorf("storage: %s would lose sight of its data; to move it, replace the node by one with another name", n.Name)
		}
	}
	if err := checkRollout(o, cfg); err != nil {
		return err
	}
	_, bootIsMember := o.MemberOn(api.BootstrapName)
	switch {
	case /* guard: stale-apply */ cfg.ResourceVersion != 0 && cfg.ResourceVersion != old.ResourceVersion:
		return problem.StaleConfig.New("the config has changed since version %d and is now at %d", cfg.ResourceVersion, old.ResourceVersion)
	case cfg.Name != old.Name:
		return problem.WrongCluster.New("name: the cluster is %q, not %q, and its certificates say so", old.Name, cfg.Name)
	case cfg.Ports != old.Ports:
		return fail.Invalid.Errorf("ports: the hosts find each other by them, so they cannot change in a running cluster; keep them")
	case cfg.Publish.Namespace != old.Publish.Namespace || cfg.Publish.Name != old.Publish.Name:
		if old.Publish.On() {
			return problem.StillPublished.New("publish: the objects under the old name would be left behind")
		}
	}
	switch {
	case bootIsMember && !cfg.HasBootstrapHost():
		return fail.Unsafe.Errorf("bootstrap: its member has not been removed yet; keep the section until the stage is Complete")
	case moved > 1:
		return fail.Unsafe.Errorf("nodes: %d addresses change at once, and a moved member is out of reach until the others learn of it; move one at a time", moved)
	}
	return nil
}

func checkRollout(o view.Observation, cfg api.Cluster) error {
	old := o.State.Config
	if cfg.Runtime != old.Runtime || cfg.Paths != old.Paths {
		return fail.Invalid.Errorf("runtime, paths: they say where the hosts are installed, which a change of the config cannot move; keep them")
	}
	newPods := state.PodConfigOf(&cfg).Revision() != o.State.PodRevision()
	for _, s := range o.MembersWhere(func(s view.MemberState) bool { return s.Report != nil }) {
		if cfg.Storage.Quota < old.Storage.Quota && s.Report.Size*100 >= cfg.Storage.Quota*plan.NearQuota {
			return problem.QuotaTooLow.New("storage.quota: %s holds %s, which leaves no room in %s", s.Name, s.Report.Size, cfg.Storage.Quota)
		}
		if volume := cfg.VolumeOf(s.Name).Type; newPods && s.Host.Report.Pod.Revision != "" && volume != api.VolumeHostPath && cfg.Runtime == api.RuntimeStaticPod {
			return fail.Unsafe.Errorf("image, backup.store, publish.kubeconfig, pods.node: they take a new pod, which would not see the %s volume of %s; keep them, or first replace the node by one with HostPath", volume, s.Name)
		}
	}
	return nil
}

// withRollout starts a rollout in d if cfg, which is about to replace d's config, needs new pods.
func withRollout(o view.Observation, d state.ClusterState, cfg api.Cluster) state.ClusterState {
	inPods := slices.ContainsFunc(o.Hosts, func(h view.Host) bool { return o.Ours(h) && h.Report.Pod.Revision != "" })
	if d.RolledBack = ""; inPods && state.PodConfigOf(&cfg).Revision() != d.PodRevision() {
		// A rollout that supersedes another rolls back to what last ran on every node.
		d.Rollout = &state.Rollout{Serial: d.Version + 1, From: cmp.Or(d.Rollout, &state.Rollout{From: state.PodConfigOf(&d.Config)}).From}
	}
	return d
}

// withJoinedNodes adds to an applied config the nodes that joined by token, since its author cannot know them.
func withJoinedNodes(o view.Observation, cfg api.Cluster) (api.Cluster, error) {
	var kept []string
	for _, e := range o.State.Hosts {
		if e.Key == "" || !o.State.Keeps(e.Name) {
			continue
		}
		if cfg.Replicas == 0 {
			return cfg, problem.ReplicasNeeded.New("replicas: is missing, but %s joined by token", e.Name)
		}
		node, isNode := o.State.Config.Node(e.Name)
		if _, listed := cfg.Node(e.Name); isNode && /* guard: keep-joined */ !listed {
			cfg.Nodes, kept = append(slices.Clip(cfg.Nodes), node), append(kept, e.Name)
		}
	}
	if len(kept) > 0 && len(cfg.Nodes) > cfg.Replicas {
		return cfg, problem.TooManyNodes.New("nodes: with %s, which joined by token, there are %d for %d replicas",
			strings.Join(kept, ", "), len(cfg.Nodes), cfg.Replicas)
	}
	// The order is the running config's, so that applying the same file again changes nothing.
	if len(kept) > 0 {
		position := func(n api.Node) int {
			return slices.IndexFunc(o.State.Config.Nodes, func(old api.Node) bool { return old.Name == n.Name })
		}
		slices.SortStableFunc(cfg.Nodes, func(a, b api.Node) int { return position(a) - position(b) })
	}
	return cfg, nil
}
