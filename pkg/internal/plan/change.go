package plan

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/fail"
)

// Change is what a user asks of a running cluster.
type Change struct {
	Release   bool `json:"release,omitempty"`
	Unpublish bool `json:"unpublish,omitempty"`
	Defrag    bool `json:"defrag,omitempty"`
	// Config replaces the config. Its ResourceVersion, if set, must be the present one.
	Config *api.Cluster `json:"config,omitempty"`
	// Reissue names hosts whose bundles are lost: the old ones are revoked.
	Reissue []string `json:"reissue,omitempty"`
	// RevokeBootstrap is the user's to ask for: that host's kube-apiserver may outlast its member.
	RevokeBootstrap bool `json:"revokeBootstrap,omitempty"`
	// MayPause lets the cure for NOSPACE pause service, where it cannot be made otherwise.
	MayPause bool `json:"mayPause,omitempty"`
	DryRun   bool `json:"dryRun,omitempty"`
}

// Describe words the change that led to d, to follow "record that".
func (c Change) Describe(d Desired) string {
	switch {
	case c.Release:
		return "the hand-over may begin"
	case c.Unpublish:
		return "publishing is off"
	case c.Defrag:
		return "a defragmentation is asked for"
	case c.RevokeBootstrap:
		return "the bundle of " + api.BootstrapName + " is revoked"
	case len(c.Reissue) > 0:
		return "the bundle of " + strings.Join(c.Reissue, ", ") + " is issued again"
	}
	return fmt.Sprintf("the config is at version %d", d.Config.ResourceVersion)
}

// Stamp makes d the next version. Of two with the same stamp, a host would keep the first and confirm both.
func (o Observation) Stamp(d Desired) Desired {
	d.Term, d.Version = o.Term, max(o.Desired.Version, o.Stamped)+1
	return d
}

// AllHold reports that d need not be written. What only some hosts hold may be left from a write that was never confirmed.
func (o Observation) AllHold(d Desired) bool {
	return reflect.DeepEqual(d, o.Desired) && !slices.ContainsFunc(o.Hosts, func(h Host) bool { return h.Report == nil || d.Newer(h.Report.Desired) })
}

// Accept returns the Desired that the change leads to and the steps that will follow, or refuses it.
func (o Observation) Accept(c Change, admin bool) (Desired, []Step, error) {
	d := o.Desired
	if c.Release && d.held() {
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
		s, down := o.seatWhere(func(s Seat) bool { return !s.Healthy && !s.busy() })
		if down && !o.alarmed(NoSpace) {
			return d, nil, fail.Unsafe.Errorf("nothing is defragmented while %s; bring it back, or replace it", o.describe(s.Host))
		}
		if c, corrupt := o.alarmCondition(); corrupt && o.alarmed(Corrupt) {
			return d, nil, fail.Unsafe.Errorf("%s", c.Message)
		}
		d.Defrag = &DefragRequest{Serial: d.Version + 1, Revision: o.store().Revision, ForAlarm: o.alarmed(NoSpace) && (down || len(o.Voters()) == 2)}
	}
	if c.Config != nil {
		cfg := *c.Config
		// An image that follows by default would restart every gateway at its host's next install.
		// A config with a version comes from "config get", which spells the gateway's out.
		if cfg.GatewayImage == cfg.Image && cfg.ResourceVersion == 0 {
			cfg.GatewayImage = d.Config.GatewayImage
		}
		if err := o.checkConfig(cfg, admin); err != nil {
			return d, nil, err
		}
		d = o.withRollout(d, cfg).applied(cfg)
	}
	for _, name := range c.Reissue {
		if err := o.checkReissue(d, name, admin); err != nil {
			return d, nil, err
		}
		e := d.Enrolment(name)
		e.Edition++
		d = d.WithEnrolment(e)
	}
	if e := d.Enrolment(api.BootstrapName); c.RevokeBootstrap && !e.Gone {
		if !d.Installed {
			return d, nil, fail.Unsafe.Errorf("the install still needs %s; wait until the stage is Complete", api.BootstrapName)
		}
		d = d.WithEnrolment(e.revoked())
	}
	if risk := o.Risk(Amend{}); risk != nil {
		return d, nil, fail.NotYet.Wrap(risk)
	}
	steps, err := Forecast(o, d)
	if err != nil {
		return d, nil, fail.Unsafe.Errorf("the change could not be completed safely: %w", err)
	}
	return o.withConsent(c, d, steps)
}

// withConsent refuses a change that is meant to cure NOSPACE and would only wait, unless the operator accepts a pause of service.
// Consent is kept even if the forecast needs none: that counts on every step working, and under the alarm publishing does not.
func (o Observation) withConsent(c Change, d Desired, steps []Step) (Desired, []Step, error) {
	raises := c.Config != nil && o.count(func(s Seat) bool { return s.State != nil && s.State.Settings.Quota < d.Config.Storage.Quota }) > 0
	if !o.alarmed(NoSpace) || !c.Defrag && !raises || d.MayPause {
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
		return d, nil, fail.Unsafe.Errorf("nothing was changed: with %s, NOSPACE can be lifted only by steps such as %q; bring back or replace the node that is down, or accept that with --yes", o.tally(), further[i])
	}
	return d, steps, nil
}

func lacksVoter(step Step) bool {
	switch s := step.(type) {
	case Restart:
		return s.Pause == NoVoterToSpare
	case Defragment:
		return s.Pause == NoVoterToSpare
	}
	return false
}

// applied leaves the version alone if nothing changes, so that a repeated apply is no conflict for others.
func (d Desired) applied(cfg api.Cluster) Desired {
	if cfg.ResourceVersion = d.Config.ResourceVersion; reflect.DeepEqual(cfg, d.Config) {
		return d
	}
	return d.WithConfig(cfg)
}

func (o Observation) checkConfig(cfg api.Cluster, admin bool) error {
	old := o.Desired.Config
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
		if _, member := o.SeatOf(n.Name); member && old.VolumeOf(n.Name) != cfg.VolumeOf(n.Name) {
			return fail.Unsafe.Errorf("storage: %s would lose sight of its data; to move it, replace the node by one with another name", n.Name)
		}
	}
	if err := o.checkRollout(cfg); err != nil {
		return err
	}
	_, bootIsMember := o.SeatOf(api.BootstrapName)
	switch {
	case cfg.ResourceVersion != 0 && cfg.ResourceVersion != old.ResourceVersion:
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

func (o Observation) checkReissue(d Desired, name string, admin bool) error {
	if !admin {
		return fail.Denied.Errorf("issuing a bundle takes the admin bundle; point --assets at it")
	}
	if !d.Wants(name) {
		return fail.Invalid.Errorf("%s is not a node in the config; name one that is", name)
	}
	if slices.ContainsFunc(o.Seats(), func(s Seat) bool { return s.Name == name && s.Healthy }) {
		return fail.Unsafe.Errorf("%s is running, and a new bundle revokes the one it uses; stop it first", name)
	}
	return nil
}

func (o Observation) checkRollout(cfg api.Cluster) error {
	old := o.Desired.Config
	if cfg.Runtime != old.Runtime || cfg.Paths != old.Paths {
		return fail.Invalid.Errorf("runtime, paths: they say where the hosts are installed, which apply cannot move; keep them")
	}
	newPods := PodConfigOf(&cfg).Revision() != o.Desired.podRevision()
	for _, s := range o.seatsWhere(func(s Seat) bool { return s.State != nil }) {
		if cfg.Storage.Quota < old.Storage.Quota && s.State.Size*100 >= cfg.Storage.Quota*nearQuota {
			return fail.Unsafe.Errorf("storage.quota: %s holds %s, which leaves no room in %s; run \"etcdpivot defrag\" first, or choose more", s.Name, s.State.Size, cfg.Storage.Quota)
		}
		if volume := cfg.VolumeOf(s.Name).Type; newPods && s.Host.Report.Pod.Revision != "" && volume != api.VolumeHostPath && cfg.Runtime == api.RuntimeStaticPod {
			return fail.Unsafe.Errorf("image, backup.store, publish.kubeconfig: they take a new pod, which would not see the %s volume of %s; keep them, or first replace the node by one with HostPath", volume, s.Name)
		}
	}
	return nil
}
