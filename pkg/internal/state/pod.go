package state

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"path"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// PodConfig is the part of the config that takes a new pod to change.
type PodConfig struct {
	Image       string  `json:"image"`
	BackupStore string  `json:"backupStore"`
	Kubeconfig  string  `json:"kubeconfig"`
	Settings    api.Pod `json:"settings,omitzero"`
}

// PodConfigOf extracts the PodConfig from a config.
func PodConfigOf(c *api.Cluster) PodConfig {
	return PodConfig{c.Image, c.Backup.Store, c.Publish.Kubeconfig, c.Pods.Node}
}

// PutBack is the reverse of PodConfigOf.
func (p PodConfig) PutBack(c *api.Cluster) {
	c.Image, c.Backup.Store, c.Publish.Kubeconfig, c.Pods.Node = p.Image, p.BackupStore, p.Kubeconfig, p.Settings
}

// Revision is a hash of the pod's image, mounts and settings. Every release must compute the same value.
func (p PodConfig) Revision() string {
	text := []byte(p.Image + "\x00" + api.Backup{Store: p.BackupStore}.Dir() + "\x00" + path.Dir(p.Kubeconfig))
	if !p.Settings.IsZero() {
		settings, _ := json.Marshal(p.Settings)
		text = append(text, settings...)
	}
	sum := sha256.Sum256(text)
	return hex.EncodeToString(sum[:5])
}

func (d ClusterState) PodRevision() string { return PodConfigOf(&d.Config).Revision() }

// Rollout records a change of the pods until every node has it.
type Rollout struct {
	Serial uint64 `json:"serial"`
	// From is what a failed rollout rolls back to.
	From PodConfig `json:"from"`
}

// Pod is a host's static pod. It is empty where the agent runs in none.
type Pod struct {
	Revision string `json:"revision,omitempty"`
	// Candidate is the revision of a second pod that was started beside this one. Proven means that it runs and is compatible.
	Candidate string `json:"candidate,omitempty"`
	Proven    bool   `json:"proven,omitempty"`
	// Switching means that the candidate has taken over, and may still be rolled back.
	Switching bool `json:"switching,omitempty"`
	// Failure is why the candidate of config version FailedAt was given up.
	Failure  string `json:"failure,omitempty"`
	FailedAt uint64 `json:"failedAt,omitempty"`
}

// PodRecord says which of a host's two pods is active. Without a record, the host has only ever had one pod.
type PodRecord struct {
	Active string `json:"active"`
	// Candidate is the revision in the other slot, started for that Version of the config.
	Candidate string `json:"candidate,omitempty"`
	Version   uint64 `json:"version,omitempty"`
	// Trial means that the candidate runs the agent, and may still be rolled back.
	Trial bool `json:"trial,omitempty"`
	// Failure is why the candidate of Version was given up.
	Failure string `json:"failure,omitempty"`
}

// PodCandidate is what a candidate pod reports about itself. It is valid only while that pod holds the lock of its name.
type PodCandidate struct {
	Revision string `json:"revision"`
	Etcd     string `json:"etcd"`
}
