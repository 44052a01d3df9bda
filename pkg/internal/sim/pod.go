package main

import (
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

const (
	// Two images are bad: one never starts, and one is sent back after it has had the member.
	missingImage, brokenImage = "localhost/missing:1", "localhost/broken:1"

	proveTime, trialTime, backupTime, backupRest = time.Second, 5 * time.Second, 3 * time.Second, 30 * time.Second
)

var images = []string{"localhost/good:1", "localhost/good:2", missingImage, brokenImage}

func bad(image string) bool { return image == missingImage || image == brokenImage }

func revisionOf(d *state.ClusterState) string { return state.PodConfigOf(&d.Config).Revision() }

// pod is what the kubelet runs on a host. It outlives a crash.
type pod struct {
	state.Pod
	// from is the config that the candidate was started from.
	from  *state.ClusterState
	since time.Duration
}

// backups is an agent's memory of its snapshots.
type backups struct {
	state.BackupState
	serial uint64
	since  time.Duration
}

func (w *world) prepare(h *node) {
	h.pod = pod{Pod: state.Pod{Revision: h.pod.Revision, Candidate: revisionOf(h.desired)}, from: h.desired, since: w.now}
}

func (w *world) switchPod(h *node) {
	h.pod.Switching, h.pod.since = true, w.now
	w.stopMember(h)
}

// tendPod proves a candidate, and keeps it or sends it back after its trial.
func (w *world) tendPod(h *node) {
	p := &h.pod
	if p.Candidate == "" {
		return
	}
	switch image, age := p.from.Config.Image, w.now-p.since; {
	case !p.Switching && age >= proveTime && image != missingImage:
		p.Proven = true
	case age < trialTime:
	case bad(image):
		w.say("%s gives up %s", h.name, image)
		if p.Switching && h.process != nil {
			h.process, h.phase = nil, state.Starting
		}
		*p = pod{Pod: state.Pod{Revision: p.Revision, Failure: "it failed", FailedAt: p.from.Config.ResourceVersion}}
	case p.Switching:
		*p = pod{Pod: state.Pod{Revision: p.Candidate}}
	}
}

func (w *world) tendBackup(h *node) {
	switch b, age := &h.backups, w.now-h.backups.since; {
	case b.Running && age >= backupTime && (h.storeBroken || h.process == nil || !w.vouched(h)):
		b.Running, b.Failure, b.BackingOff = false, "it failed", true
	case b.Running && age >= backupTime:
		b.BackupState = state.BackupState{Taken: time.Time{}.Add(w.now), Served: b.serial}
		w.checkSource(h)
		w.savedAt = w.now
	case age >= backupRest:
		b.BackingOff = false
	}
}
