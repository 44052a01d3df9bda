package api

import (
	"fmt"
	"path"
	"slices"
	"time"
)

const (
	// portableQuota fits the 512 GiB of address space that some arm64 kernels give a process.
	portableQuota = 256 * GiB
	// minRolloutTimeout covers the 20 seconds that the kubelet may take to notice a manifest, and the pod's start.
	minRolloutTimeout = Duration(30 * time.Second)
	// programInImage is the directory that holds the program in the pods' image.
	programInImage = "/usr/local/bin"
)

// Warnings lists the settings that are valid but likely to cause trouble.
func (c *Cluster) Warnings() []string {
	var warnings []string
	nodes := c.Nodes
	if len(nodes) < c.NodeCount() {
		nodes = append(slices.Clip(nodes), Node{Name: "a node that joins by token"})
	}
	for _, n := range nodes {
		switch v := c.VolumeOf(n.Name); {
		case v.Type == VolumeMemory:
			warnings = append(warnings, n.Name+" keeps its data in memory: a reboot erases its copy, and a power cut on a majority of nodes loses the cluster")
		case v.Type == VolumeEmptyDir:
			warnings = append(warnings, n.Name+" keeps its data in an emptyDir: replacing its pod erases its copy, and doing so on a majority of nodes loses the cluster")
		case within(v.DataDir, "/var/lib/etcd"):
			warnings = append(warnings, n.Name+` keeps its data in /var/lib/etcd, which "kubeadm reset" empties`)
		}
	}
	if c.Storage.Quota > portableQuota {
		warnings = append(warnings, "storage.quota is above 256Gi, and a member cannot start if it lacks the address space to map it; etcd suggests up to 8Gi")
	}
	if dir := c.Backup.Dir(); dir != "" && within(dir, c.Paths.Assets) {
		warnings = append(warnings, "backup.store lies in paths.assets, so snapshots take the room that the host's records need; keep them apart")
	}
	if c.Runtime == RuntimeStaticPod {
		warnings = append(warnings, c.podWarnings()...)
	}
	return warnings
}

func (c *Cluster) podWarnings() (warnings []string) {
	if c.RolloutTimeout < minRolloutTimeout {
		warnings = append(warnings, fmt.Sprintf("rolloutTimeout is %s, so a good image may be rolled back before the kubelet has started it; write %s or more", c.RolloutTimeout, minRolloutTimeout))
	}
	if within(c.Paths.Manifests, c.Paths.Assets) {
		warnings = append(warnings, "paths.manifests lies in paths.assets, so install may put the bundle's own, older manifests in force; keep them apart")
	}
	for _, m := range c.mountedDirs() {
		if within(m.dir, c.Paths.Manifests) {
			warnings = append(warnings, m.field+` lies in paths.manifests, where the kubelet takes every file for a pod, and which "kubeadm reset" empties; keep them apart`)
		}
		if within(programInImage, m.dir) {
			warnings = append(warnings, fmt.Sprintf("%s has the pod mount %s, which hides the program in its image, so the pod cannot start; use a directory of its own", m.field, m.dir))
		}
	}
	return warnings
}

// mountedDir is a directory that the node's pod mounts at the same path, and the field that names it.
type mountedDir struct{ field, dir string }

func (c *Cluster) mountedDirs() []mountedDir {
	dirs := []mountedDir{
		{"paths.assets", c.Paths.Assets}, {"backup.store", c.Backup.Dir()}, {"publish.kubeconfig", path.Dir(c.Publish.Kubeconfig)},
		{"storage.dataDir", c.Storage.DataDir}, {"storage.walDir", c.Storage.WALDir},
	}
	for i, n := range c.Nodes {
		field := fmt.Sprintf("nodes[%d].storage", i)
		dirs = append(dirs, mountedDir{field + ".dataDir", n.Storage.DataDir}, mountedDir{field + ".walDir", n.Storage.WALDir})
	}
	return slices.DeleteFunc(dirs, func(m mountedDir) bool { return !path.IsAbs(m.dir) })
}
