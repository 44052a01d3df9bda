package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// PodConfig is the part of the config that only a new pod can follow.
type PodConfig struct {
	Image       string `json:"image"`
	BackupStore string `json:"backupStore"`
	Kubeconfig  string `json:"kubeconfig"`
}

// PodConfigOf picks it out.
func PodConfigOf(c *api.Cluster) PodConfig {
	return PodConfig{c.Image, c.Backup.Store, c.Publish.Kubeconfig}
}

// Revision names the pod's image and mounts. Every release must compute the same.
func (p PodConfig) Revision() string {
	sum := sha256.Sum256([]byte(p.Image + "\x00" + api.Backup{Store: p.BackupStore}.Dir() + "\x00" + path.Dir(p.Kubeconfig)))
	return hex.EncodeToString(sum[:5])
}

// Rollout is a change of the pods, until every node has it.
type Rollout struct {
	Serial uint64 `json:"serial"`
	// From is what a failure goes back to.
	From PodConfig `json:"from"`
}

// Pod is a host's static pod. It is empty where the agent runs in none.
type Pod struct {
	Revision string `json:"revision,omitempty"`
	// Candidate is the revision of a second pod that was started beside this one. Proven means that it runs and fits.
	Candidate string `json:"candidate,omitempty"`
	Proven    bool   `json:"proven,omitempty"`
	// Switching means that a candidate has taken over, and may still be sent back.
	Switching bool `json:"switching,omitempty"`
	// Failure is why the candidate of config version FailedAt was given up.
	Failure  string `json:"failure,omitempty"`
	FailedAt uint64 `json:"failedAt,omitempty"`
}

func (d Desired) podRevision() string { return PodConfigOf(&d.Config).Revision() }

func (o Observation) outdatedPod(s Seat) bool {
	return s.State != nil && s.Host.Report.Pod.Revision != "" && s.Host.Report.Pod.Revision != o.Desired.podRevision() &&
		o.Desired.Installed && o.Desired.Wants(s.Name)
}

func (o Observation) podFailure(h Host) string {
	if o.ours(h) && h.Report.Pod.FailedAt == o.Desired.Config.ResourceVersion {
		return h.Report.Pod.Failure
	}
	return ""
}

func podChore(o Observation, s Seat) chore {
	if !o.outdatedPod(s) {
		return chore{}
	}
	pod, image := s.Host.Report.Pod, o.Desired.Config.Image
	c := chore{step: Switch{s.target(), image, o.pause(s)}}
	switch {
	case o.podFailure(s.Host) != "":
		c.first = Wait{fmt.Sprintf("%s cannot run %s: %s; mend that, and apply another image", s.Name, image, o.podFailure(s.Host))}
		c.parked = true
	case o.alone(s) && len(o.Desired.Config.Nodes) > 1:
		// After a restore or a recovery, a trial would take the whole cluster down.
		c.first, c.parked = Wait{"the rollout waits for the other nodes, since " + s.Name + " is the only voter"}, true
	case o.riskOfRollingOut(s) != nil:
		c.first, c.parked = Wait{o.riskOfRollingOut(s).Error()}, true
	case o.rolloutAwaitsBackup():
		c.first = Wait{"the rollout waits for a snapshot"}
		c.parked = o.count(func(s Seat) bool { return s.State != nil && s.Host.Report.Backup.Failure != "" }) > 0
	case pod.Candidate != o.Desired.podRevision():
		c.first = Prepare{s.Name, image}
	case !pod.Proven:
		c.first = Wait{fmt.Sprintf("%s is starting %s beside its pod", s.Name, image)}
	}
	return o.withConfig(c, s)
}

func (o Observation) rolloutAwaitsBackup() bool {
	r := o.Desired.Rollout
	return r != nil && o.count(o.outdatedPod) > 0 &&
		!slices.ContainsFunc(o.Hosts, func(h Host) bool { return o.ours(h) && h.Report.Backup.Served == r.Serial })
}

// closeRollout takes the config back at the first failure, so that the nodes that have the change undo it by the same steps.
func closeRollout(o Observation) []Step {
	d := o.Desired
	if d.Rollout == nil {
		return nil
	}
	from, cfg := d.Rollout.From, d.Config
	d.Rollout = nil
	for _, h := range o.Hosts {
		if why := o.podFailure(h); why != "" {
			d.RolledBack = fmt.Sprintf("%s was rolled back, for on %s %s", cfg.Image, h.Name, why)
			cfg.Image, cfg.Backup.Store, cfg.Publish.Kubeconfig = from.Image, from.BackupStore, from.Kubeconfig
			return []Step{Amend{d.RolledBack, d.WithConfig(cfg)}}
		}
	}
	if d.Installed && o.nodesServing() && o.count(o.outdatedPod)+o.count(Seat.busy) == 0 {
		return []Step{Amend{"the rollout of " + cfg.Image + " is done", d}}
	}
	return nil
}

// withRollout notes that cfg, which is about to replace d's config, needs new pods.
func (o Observation) withRollout(d Desired, cfg api.Cluster) Desired {
	inPods := slices.ContainsFunc(o.Hosts, func(h Host) bool { return o.ours(h) && h.Report.Pod.Revision != "" })
	if d.RolledBack = ""; inPods && PodConfigOf(&cfg).Revision() != d.podRevision() {
		// A rollout that overtakes another goes back to what last ran everywhere.
		d.Rollout = &Rollout{Serial: d.Version + 1, From: cmp.Or(d.Rollout, &Rollout{From: PodConfigOf(&d.Config)}).From}
	}
	return d
}

// riskOfRollingOut keeps a new pod from the exceptions that are made for the cure of NOSPACE, which it is no part of.
func (o Observation) riskOfRollingOut(s Seat) error {
	if o.alarmed(NoSpace) && (o.count(o.awaited) < len(o.Members) || o.count(Seat.streams) > 0 || o.pause(s) == NoVoterToSpare) {
		return errors.New("the rollout waits until NOSPACE is lifted")
	}
	return nil
}
