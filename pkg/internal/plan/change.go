package plan

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// NextVersion increments d's version. Two different states must never share a version: a host would keep the first but acknowledge both.
func (o Observation) NextVersion(d state.ClusterState) state.ClusterState {
	d.Term, d.Version = o.Term, max(o.State.Version /* guard: sent-version */, o.LastSentVersion)+1
	d.Level = d.LevelNeeded()
	return d
}

// AllHostsHave reports whether every host already has d. A state that only some hosts have may be left from an unconfirmed write.
func (o Observation) AllHostsHave(d state.ClusterState) bool {
	return reflect.DeepEqual(d, o.State) && !slices.ContainsFunc(o.Hosts, func(h Host) bool { return h.Report == nil || d.Newer(h.Report.State) })
}

// Accept returns the cluster state that the change leads to and the steps that will follow, or refuses it.
func (o Observation) Accept(c state.Change, admin bool) (state.ClusterState, []Step, error) {
	d, steps, err := o.judge(c, admin)
	// The checks take a member for dead while it is being restarted, so the command should ask again once it is back.
	restarting := func(s MemberState) bool { return o.returning(s) && !s.Healthy && !s.busy() }
	if fail.Unsafe.Is(err) && o.count(restarting) > 0 {
		err = fail.NotYet.Wrap(err)
	}
	return d, steps, err
}

func (o Observation) judge(c state.Change, admin bool) (state.ClusterState, []Step, error) {
	d := o.State
	if d.Migration != nil || c.EjectTo != "" || c.CancelEject {
		d, err := o.acceptMigration(c, admin)
		return d, nil, err
	}
	if to, is, err := o.acceptNote(c, admin); is {
		return to, nil, cmp.Or(err, fail.NotYet.Wrap(o.riskOfUpdatingState()))
	}
	if c.Leave != "" {
		var err error
		if d, err = o.withoutHost(c.Leave, c.MayShrink); err != nil {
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
		s, down := o.findMember(func(s MemberState) bool { return !s.Healthy && !s.busy() })
		if down && !o.alarmed(state.NoSpace) {
			return d, nil, fail.Unsafe.Errorf("nothing is defragmented while %s; bring it back, or replace it", o.describe(s.Host))
		}
		if c, corrupt := o.alarmCondition(); corrupt && o.alarmed(state.Corrupt) {
			return d, nil, fail.Unsafe.Errorf("%s", c.Message)
		}
		d.Defrag = &state.DefragRequest{Serial: d.Version + 1, Revision: o.store().Revision, ForAlarm: o.alarmed(state.NoSpace) && (down || len(o.Voters()) == 2)}
	}
	if c.Config != nil {
		cfg, err := o.withJoinedNodes(*c.Config)
		if err != nil {
			return d, nil, err
		}
		// The gateway image must not follow the image by default: that would restart every gateway at its host's next
		// install. A config with a resource version comes from "config get", which sets the gateway image explicitly.
		if cfg.GatewayImage == cfg.Image && cfg.ResourceVersion == 0 {
			cfg.GatewayImage = d.Config.GatewayImage
		}
		if err := o.checkConfig(cfg, admin); err != nil {
			return d, nil, err
		}
		d = o.withRollout(d, cfg).WithConfigIfChanged(cfg).WithVacancyFilled()
	}
	for _, name := range c.Reissue {
		if err := o.checkReissue(d, name, admin); err != nil {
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
	if risk := o.Risk(UpdateState{}); risk != nil {
		return d, nil, fail.NotYet.Wrap(risk)
	}
	if risk := o.riskOfRaisingLevel(d); risk != nil {
		return d, nil, fail.Unsafe.Wrap(risk)
	}
	steps, err := Forecast(o, d)
	if err != nil && d.Cordon != nil {
		err = fmt.Errorf("%w; %s", err, describeCordon(*d.Cordon))
	}
	if err != nil {
		return d, nil, fail.Unsafe.Errorf("the change could not be completed safely: %w", err)
	}
	return o.withConsent(c, d, steps)
}

// acceptNote judges the changes that take no member away, and so need no forecast. Is reports whether c is one of them.
func (o Observation) acceptNote(c state.Change, admin bool) (d state.ClusterState, is bool, err error) {
	switch d = o.State; {
	case c.AddToken != nil || c.RevokeToken != nil:
		d, err = o.withTokenChange(c, admin)
	case c.Enrol != nil:
		d, err = o.withApplicant(*c.Enrol)
	case c.Cordon != nil:
		d, err = o.withCordon(*c.Cordon)
	case c.Revoke != nil:
		d, err = o.withRevocation(*c.Revoke, admin)
	case c.Root != nil:
		d, err = o.withRootChange(*c.Root, admin)
	case c.Uncordon == "":
		return d, false, nil
	case d.CordonOf(c.Uncordon) != 0:
		d.Cordon = nil
	case !d.Keeps(c.Uncordon):
		err = o.errNoSuchHost(c.Uncordon)
	}
	return d, true, err
}

// withConsent refuses a change that is meant to clear NOSPACE but would only wait, unless the operator accepts a service pause. Consent is
// kept even if the forecast needs none: the forecast assumes that every step works, but publishing fails under NOSPACE.
func (o Observation) withConsent(c state.Change, d state.ClusterState, steps []Step) (state.ClusterState, []Step, error) {
	raises := c.Config != nil && o.count(func(s MemberState) bool { return s.Report != nil && s.Report.Settings.Quota < d.Config.Storage.Quota }) > 0
	if !o.alarmed(state.NoSpace) || !c.Defrag && !raises || d.MayPause {
		return d, steps, nil
	}
	consenting := d
	consenting.MayPause = true
	further, _ := Forecast(o, consenting)
	if c.MayPause {
		return consenting, further, nil
	}
	lifts := slices.ContainsFunc(steps, func(step Step) bool { _, is := step.(Disarm); return is })
	if i := slices.IndexFunc(further, lacksVoter); i >= 0 && !lifts {
		return d, nil, fail.Unsafe.Errorf("nothing was changed: with %s, NOSPACE can be lifted only by steps such as %q; bring back or replace the node that is down, or accept that with --yes", o.voterCount(), further[i])
	}
	return d, steps, nil
}

func lacksVoter(step Step) bool {
	s, interrupts := step.(Interruption)
	return interrupts && s.pause() == NoVoterToSpare
}

func (o Observation) checkConfig(cfg api.Cluster, admin bool) error {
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
	if err := o.checkRollout(cfg); err != nil {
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

func (o Observation) checkReissue(d state.ClusterState, name string, admin bool) error {
	if !admin {
		return fail.Denied.Errorf("issuing a bundle takes the admin bundle; point --assets at it")
	}
	if !d.Wants(name) {
		return fail.Invalid.Errorf("%s is not a node in the config; name one that is", name)
	}
	if slices.ContainsFunc(o.MemberStates(), func(s MemberState) bool { return s.Name == name && s.Healthy }) {
		return fail.Unsafe.Errorf("%s is running, and a new bundle revokes the one it uses; stop it first", name)
	}
	return nil
}

func (o Observation) checkRollout(cfg api.Cluster) error {
	old := o.State.Config
	if cfg.Runtime != old.Runtime || cfg.Paths != old.Paths {
		return fail.Invalid.Errorf("runtime, paths: they say where the hosts are installed, which apply cannot move; keep them")
	}
	newPods := state.PodConfigOf(&cfg).Revision() != o.State.PodRevision()
	for _, s := range o.membersWhere(func(s MemberState) bool { return s.Report != nil }) {
		if cfg.Storage.Quota < old.Storage.Quota && s.Report.Size*100 >= cfg.Storage.Quota*nearQuota {
			return fail.Unsafe.Errorf("storage.quota: %s holds %s, which leaves no room in %s; run \"etcdpivot defrag\" first, or choose more", s.Name, s.Report.Size, cfg.Storage.Quota)
		}
		if volume := cfg.VolumeOf(s.Name).Type; newPods && s.Host.Report.Pod.Revision != "" && volume != api.VolumeHostPath && cfg.Runtime == api.RuntimeStaticPod {
			return fail.Unsafe.Errorf("image, backup.store, publish.kubeconfig, pods.node: they take a new pod, which would not see the %s volume of %s; keep them, or first replace the node by one with HostPath", volume, s.Name)
		}
	}
	return nil
}
