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
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Accept returns the cluster state that the change leads to and the steps that will follow, or refuses it.
func Accept(o view.Observation, c state.Change, admin bool) (state.ClusterState, []plan.Step, error) {
	d, steps, err := judge(o, c, admin)
	// The checks take a member for dead while it is being restarted, so the command should ask again once it is back.
	restarting := func(s view.MemberState) bool { return o.Returning(s) && !s.Healthy && !s.Busy() }
	if fail.Unsafe.Is(err) && o.Count(restarting) > 0 {
		err = fail.NotYet.Wrap(err)
	}
	return d, steps, err
}

func judge(o view.Observation, c state.Change, admin bool) (state.ClusterState, []plan.Step, error) {
	d := o.State
	if d.Migration != nil || c.EjectTo != "" || c.CancelEject {
		d, err := acceptMigration(o, c, admin)
		return d, nil, err
	}
	if to, is, err := acceptNote(o, c, admin); is {
		return to, nil, cmp.Or(err, fail.NotYet.Wrap(plan.RiskOfUpdatingState(o)))
	}
	if c.Leave != "" {
		var err error
		if d, err = withoutHost(o, c.Leave, c.MayShrink); err != nil {
			return d, nil, err
		}
	}
	if c.Release && d.AwaitsRelease() {
		d.Released = true
	}
	if c.Unpublish && d.Config.Publish.On() {
		cfg := d.Config
		if cfg.Backup.CronJob.Schedule != "" {
			return d, nil, fail.Unsafe.Errorf("the backup CronJob finds etcd through the published Service; first remove backup.cronJob with \"etcdpivot apply\"")
		}
		cfg.Publish.Enabled = new(false)
		d = d.WithConfig(cfg)
	}
	if c.Defrag {
		s, down := o.FindMember(func(s view.MemberState) bool { return !s.Healthy && !s.Busy() })
		if down && !o.Alarmed(state.NoSpace) {
			return d, nil, fail.Unsafe.Errorf("nothing is defragmented while %s; bring it back, or replace it", o.Describe(s.Host))
		}
		if o.Alarmed(state.Corrupt) {
			return d, nil, fail.Unsafe.Wrap(plan.WhyCorrupt(o))
		}
		d.Defrag = &state.DefragRequest{Serial: d.Version + 1, Revision: o.Store().Revision, ForAlarm: o.Alarmed(state.NoSpace) && (down || len(o.Voters()) == 2)}
	}
	if c.Config != nil {
		cfg, err := withJoinedNodes(o, *c.Config)
		if err != nil {
			return d, nil, err
		}
		// The gateway image must not follow the image by default: that would restart every gateway at its host's next
		// install. A config with a resource version comes from "config get", which sets the gateway image explicitly.
		if cfg.GatewayImage == cfg.Image && cfg.ResourceVersion == 0 {
			cfg.GatewayImage = d.Config.GatewayImage
		}
		if err := checkConfig(o, cfg, admin); err != nil {
			return d, nil, err
		}
		d = withRollout(o, d, cfg).WithConfigIfChanged(cfg).WithVacancyFilled()
	}
	for _, name := range c.Reissue {
		if err := checkReissue(o, d, name, admin); err != nil {
			return d, nil, err
		}
		d = d.WithEnrolment(d.Enrolment(name).Reissued())
		d = d.WithoutRetirements(func(r state.Retirement) bool { return r.Host == name })
		// It may be another machine, so earlier damage no longer counts against it.
		d.Differences = d.Differences.Without(func(found state.Difference) bool { return found.Host == name && found.Replaced })
	}
	if e := d.Enrolment(api.BootstrapName); c.RevokeBootstrap && !e.Gone {
		if !d.Installed {
			return d, nil, fail.Unsafe.Errorf("the install still needs %s; wait until the stage is Complete", api.BootstrapName)
		}
		d = d.WithEnrolment(e.Revoked())
	}
	if risk := plan.Risk(o, plan.UpdateState{}); risk != nil {
		return d, nil, fail.NotYet.Wrap(risk)
	}
	if risk := plan.RiskOfRaisingLevel(o, d); risk != nil {
		return d, nil, fail.Unsafe.Wrap(risk)
	}
	steps, err := plan.Forecast(o, d)
	if err != nil && d.Cordon != nil {
		err = fmt.Errorf("%w; %s", err, plan.DescribeCordon(*d.Cordon))
	}
	if err != nil {
		return d, nil, fail.Unsafe.Errorf("the change could not be completed safely: %w", err)
	}
	return withConsent(o, c, d, steps)
}

// acceptNote judges the changes that take no member away, and so need no forecast. Is reports whether c is one of them.
func acceptNote(o view.Observation, c state.Change, admin bool) (d state.ClusterState, is bool, err error) {
	switch d = o.State; {
	case c.AddToken != nil || c.RevokeToken != nil:
		d, err = withTokenChange(o, c, admin)
	case c.Enrol != nil:
		d, err = withApplicant(o, *c.Enrol)
	case c.Cordon != nil:
		d, err = withCordon(o, *c.Cordon)
	case c.Revoke != nil:
		d, err = withRevocation(o, *c.Revoke, admin)
	case c.Root != nil:
		d, err = withRootChange(o, *c.Root, admin)
	case c.Uncordon == "":
		return d, false, nil
	case d.CordonOf(c.Uncordon) != 0:
		d.Cordon = nil
	case !d.Keeps(c.Uncordon):
		err = errNoSuchHost(o, c.Uncordon)
	}
	return d, true, err
}

// withConsent refuses a change that is meant to clear NOSPACE but would only wait, unless the operator accepts a service pause. Consent is
// kept even if the forecast needs none: the forecast assumes that every step works, but publishing fails under NOSPACE.
func withConsent(o view.Observation, c state.Change, d state.ClusterState, steps []plan.Step) (state.ClusterState, []plan.Step, error) {
	raises := c.Config != nil && o.Count(func(s view.MemberState) bool {
		return s.Report != nil && s.Report.Settings.Quota < d.Config.Storage.Quota
	}) > 0
	if !o.Alarmed(state.NoSpace) || !c.Defrag && !raises || d.MayPause {
		return d, steps, nil
	}
	consenting := d
	consenting.MayPause = true
	further, _ := plan.Forecast(o, consenting)
	if c.MayPause {
		return consenting, further, nil
	}
	lifts := slices.ContainsFunc(steps, func(step plan.Step) bool { _, is := step.(plan.Disarm); return is })
	if i := slices.IndexFunc(further, plan.LacksVoter); i >= 0 && !lifts {
		return d, nil, fail.Unsafe.Errorf("nothing was changed: with %s, NOSPACE can be lifted only by steps such as %q; bring back or replace the node that is down, or accept that with --yes", plan.CountVoters(o), further[i])
	}
	return d, steps, nil
}

func checkConfig(o view.Observation, cfg api.Cluster, admin bool) error {
	old := o.State.Config
	if problems := cfg.Validate(); len(problems) > 0 {
		return fail.Invalid.Wrap(problems)
	}
	var moved int
	for _, n := range cfg.Hosts() {
		was, known := old.Host(n.Name)
		switch {
		case !known && n.Name == api.BootstrapName:
			return fail.Invalid.Errorf("bootstrap: the cluster is founded, and cannot be given a bootstrap host; leave the section as it is")
		case !known && !admin:
			return fail.Denied.Errorf("adding %s enrols a host, which takes the admin bundle; point --assets at it", n.Name)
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
		return fail.Unsafe.Errorf("the config has changed since version %d and is now at %d; run \"etcdpivot config get\" and make the edit again", cfg.ResourceVersion, old.ResourceVersion)
	case cfg.Name != old.Name:
		return fail.Invalid.Errorf("name: the cluster is %q, not %q, and its certificates say so; check --assets, or keep the name", old.Name, cfg.Name)
	case cfg.Ports != old.Ports:
		return fail.Invalid.Errorf("ports: the hosts find each other by them, so they cannot change in a running cluster; keep them")
	case cfg.Publish.Namespace != old.Publish.Namespace || cfg.Publish.Name != old.Publish.Name:
		if old.Publish.On() {
			return fail.Invalid.Errorf("publish: the objects under the old name would be left behind; run \"etcdpivot unpublish\" first")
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

func checkReissue(o view.Observation, d state.ClusterState, name string, admin bool) error {
	if !admin {
		return fail.Denied.Errorf("issuing a bundle takes the admin bundle; point --assets at it")
	}
	if !d.Wants(name) {
		return fail.Invalid.Errorf("%s is not a node in the config; name one that is", name)
	}
	if slices.ContainsFunc(o.MemberStates(), func(s view.MemberState) bool { return s.Name == name && s.Healthy }) {
		return fail.Unsafe.Errorf("%s is running, and a new bundle revokes the one it uses; stop it first", name)
	}
	return nil
}

func checkRollout(o view.Observation, cfg api.Cluster) error {
	old := o.State.Config
	if cfg.Runtime != old.Runtime || cfg.Paths != old.Paths {
		return fail.Invalid.Errorf("runtime, paths: they say where the hosts are installed, which apply cannot move; keep them")
	}
	newPods := state.PodConfigOf(&cfg).Revision() != o.State.PodRevision()
	for _, s := range o.MembersWhere(func(s view.MemberState) bool { return s.Report != nil }) {
		if cfg.Storage.Quota < old.Storage.Quota && s.Report.Size*100 >= cfg.Storage.Quota*plan.NearQuota {
			return fail.Unsafe.Errorf("storage.quota: %s holds %s, which leaves no room in %s; run \"etcdpivot defrag\" first, or choose more", s.Name, s.Report.Size, cfg.Storage.Quota)
		}
		if volume := cfg.VolumeOf(s.Name).Type; newPods && s.Host.Report.Pod.Revision != "" && volume != api.VolumeHostPath && cfg.Runtime == api.RuntimeStaticPod {
			return fail.Unsafe.Errorf("image, backup.store, publish.kubeconfig, pods.node: they take a new pod, which would not see the %s volume of %s; keep them, or first replace the node by one with HostPath", volume, s.Name)
		}
	}
	return nil
}

// withCordon grants or renews the reboot lock.
func withCordon(o view.Observation, r state.CordonRequest) (state.ClusterState, error) {
	d := o.State
	s, member := o.MemberOn(r.Host)
	switch {
	case !d.Keeps(r.Host) && !member:
		return d, errNoSuchHost(o, r.Host)
	case member && o.IsOnlyVoter(s) && d.Config.NodeCount() == 1:
		return d, fail.Unsafe.Errorf("%s is the only node, so switching it off pauses service; stop kube-apiserver first, and do without a cordon", r.Host)
	}
	d.Cordon = &state.Cordon{Host: r.Host, Serial: cmp.Or(d.CordonOf(r.Host), o.NextVersion(d).Version), Until: o.Now().Add(r.TTL).UTC()}
	d.Cordon.Rejoins = plan.RejoinsCordoned(o, s)
	return d, fail.Locked.Wrap(plan.RiskOfSwitchingOff(o, r.Host))
}

// acceptMigration is Accept for a change that begins or cancels an ejection, or that comes during a migration.
func acceptMigration(o view.Observation, c state.Change, admin bool) (state.ClusterState, error) {
	d := o.State
	out, anyOut := o.FindMember(func(s view.MemberState) bool { return !s.Healthy || !s.Serving() || s.Busy() })
	switch {
	case c.EjectTo == "" && !c.CancelEject:
		return d, fail.Unsafe.Errorf("nothing can be changed during an adoption or an ejection; finish it first (%s)", plan.Next(o))
	case !admin:
		return d, fail.Denied.Errorf("an ejection takes the admin bundle; point --assets at it")
	case anyOut:
		return d, fail.Unsafe.Errorf("every member must run etcdpivot and serve, but %s", o.Describe(out.Host))
	case c.CancelEject && d.Migration == nil:
		return d, nil
	case c.CancelEject:
		// What is left is an adoption with nothing to take over. It waits for a node that is in the middle of its swap.
		d.Migration = &state.Migration{Etcd: d.Migration.Etcd, Members: d.Migration.Members}
		return d, nil
	case d.Migration != nil && d.Migration.Eject && d.Migration.Etcd == c.EjectTo:
		// The ejection must go on without a node that has died since it began.
		return d, nil
	case len(view.MembershipChanges(o)) > 0:
		return d, fail.Unsafe.Errorf("the membership is changing (%s); wait until that is done", strings.Join(view.MembershipChanges(o), "; "))
	case o.InDispute():
		return d, fail.Unsafe.Wrap(view.RiskInDispute(o))
	case d.Rotation != nil:
		return d, fail.Unsafe.Errorf(`the root is being replaced; run "etcdpivot certs rotate --root --finish" first`)
	case len(o.Store().Alarms) > 0:
		return d, fail.Unsafe.Errorf(`the alarm %s is active; "etcdpivot status" says how to lift it`, o.Store().Alarms[0].Kind)
	}
	// The members of an ejection that only changes its version, or of an adoption that has not ended, may be stock etcd already.
	if risk := riskOfReviving(o); risk != nil && d.Migration == nil {
		return d, fail.Unsafe.Wrap(risk)
	}
	d.Migration = &state.Migration{Eject: true, Etcd: c.EjectTo}
	for _, s := range o.MemberStates() {
		if volume := d.Config.VolumeOf(s.Name).Type; volume != api.VolumeHostPath {
			return d, fail.Unsafe.Errorf("the data of %s would go with its pod's %s volume; first replace the node by one with HostPath", s.Name, volume)
		}
		// No rule would tell etcd of the move, and the stock member would be refused at its new address.
		if n, _ := d.Config.Node(s.Name); n.Address.IsValid() && n.Address != s.Address {
			return d, fail.Unsafe.Errorf("%s is moving to %s; wait until that is done", s.Name, n.Address)
		}
		d.Migration.Members = append(d.Migration.Members, s.Member)
	}
	return d, fail.Unsafe.Wrap(plan.Risk(o, plan.UpdateState{To: d}))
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
