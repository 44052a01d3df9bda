package render

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/publisher"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// The names of the pods and units. Neither is "etcd", which kubeadm uses for its own pod.
const (
	NodeName    = "etcdpivot"
	GatewayName = "etcdpivot-gateway"
)

// JoinName is the unit with which user data joins, and TokenPath is where it keeps the token until then.
const (
	JoinName  = "etcdpivot-join.service"
	TokenPath = "/etc/etcdpivot.token"
)

// JoinUnit returns the content of that unit.
func JoinUnit(cfg *api.Cluster) ([]byte, error) { return execute("join.service", view{Cluster: cfg}) }

// NodeNames are the two names that a host's node pod takes alternately, so that a new one can start beside the old.
var NodeNames = [2]string{NodeName, NodeName + "-b"}

// WriteNodePod writes the manifest of a node's pod under one of NodeNames.
func WriteNodePod(file string, cfg *api.Cluster, host, name string) error {
	return writeTemplate(file, "node.yaml", view{cfg, host, name})
}

// Workload is a static pod or a systemd unit.
type Workload struct {
	// Dir is the directory in the bundle that holds File.
	Dir, File string
	template  string
}

// FileNames lists the names that the file may have on a host, where a rollout renames the node's pod.
func (w Workload) FileNames() []string {
	if w.File == NodeName+".yaml" {
		return []string{w.File, NodeNames[1] + ".yaml"}
	}
	return []string{w.File}
}

// Render returns the workload's manifest or unit.
func (w Workload) Render(cfg *api.Cluster, host string) ([]byte, error) {
	return execute(w.template, view{cfg, host, NodeName})
}

// Write renders the workload into a file.
func (w Workload) Write(file string, cfg *api.Cluster, host string) error {
	return writeTemplate(file, w.template, view{cfg, host, NodeName})
}

// Workloads lists what runs on a host. The bootstrap member is not among them:
// the installer runs that command itself, for its exit code.
func Workloads(runtime api.Runtime, host string) []Workload {
	dir, ext := bundle.ManifestsDir, ".yaml"
	if runtime == api.RuntimeSystemd {
		dir, ext = bundle.SystemdDir, ".service"
	}
	workloads := []Workload{{dir, GatewayName + ext, "gateway" + ext}}
	if host != api.BootstrapName {
		workloads = append(workloads, Workload{dir, NodeName + ext, "node" + ext})
	}
	return workloads
}

func writeWorkloads(dir bundle.Dir, cfg *api.Cluster, host string) error {
	for _, runtime := range []api.Runtime{api.RuntimeStaticPod, api.RuntimeSystemd} {
		for _, w := range Workloads(runtime, host) {
			file := dir.Path(w.Dir, w.File)
			if runtime == cfg.Runtime {
				if err := w.Write(file, cfg, host); err != nil {
					return err
				}
			} else if err := os.Remove(file); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return nil
}

// view is what the templates see.
type view struct {
	*api.Cluster
	host string
	Pod  string
}

// mount is a volume that a pod sees at the path that it has on the host.
type mount struct {
	Name, Path string
	Type       api.VolumeType
	ReadOnly   bool
	// Late lets a disk that is mounted after the pod has started show up in it.
	Late bool
}

func (view) TokenPath() string       { return TokenPath }
func (v view) Revision() string      { return state.PodConfigOf(v.Cluster).Revision() }
func (v view) S3Credentials() string { return v.Installed().S3Credentials() }
func (v view) Installed() bundle.Dir { return bundle.Dir(v.Paths.Assets) }
func (v view) Rights() []publisher.Right {
	return append(publisher.Rights(v.Publish.Name), publisher.TokenRight(v.Publish.Name))
}

// ServiceAccount is the publishers' account.
func (v view) ServiceAccount() string { return publisher.ServiceAccount(v.Publish.Name) }
func (v view) Group() string          { return publisher.Group }
func (v view) DataRoots() []string    { return datadir.Of(v.Cluster, v.host, "").Roots() }
func (v view) HealthAddress() string  { return v.Cluster.HealthAddress(v.host).String() }

func (v view) LowPorts() bool {
	return min(v.Ports.Client, v.Ports.Peer, v.Ports.Metrics, v.Ports.Agent, v.Ports.Gateway) < 1024
}

func (v view) NodeMounts() []mount {
	volume := v.VolumeOf(v.host)
	mounts := []mount{
		{Name: "assets", Path: v.Paths.Assets},
		{Name: "data", Path: volume.DataDir, Type: volume.Type, Late: volume.Type == api.VolumeHostPath},
	}
	if volume.WALDir != "" {
		mounts = append(mounts, mount{Name: "wal", Path: volume.WALDir, Late: true})
	}
	share := func(m mount) {
		covers := func(other mount) bool {
			return strings.HasPrefix(path.Clean(m.Path)+"/", path.Clean(other.Path)+"/") && (m.ReadOnly || !other.ReadOnly)
		}
		if !slices.ContainsFunc(mounts, covers) {
			mounts = append(mounts, m)
		}
	}
	// A rollout writes the next pod here.
	share(mount{Name: "manifests", Path: v.Paths.Manifests})
	// These two are mounted even while they are not used, so that turning a feature on takes no new pod.
	if dir := v.Backup.Dir(); dir != "" {
		share(mount{Name: "backups", Path: dir, Late: true})
	}
	// The kubeconfig may appear late or be replaced, which a mount of the file itself would miss.
	if v.Publish.Kubeconfig != "" {
		share(mount{Name: "kubeconfig", Path: path.Dir(v.Publish.Kubeconfig), ReadOnly: true})
	}
	return mounts
}

// GatewayMounts hide private/: the gateway needs a client's certificate and no more.
func (v view) GatewayMounts() []mount {
	return []mount{
		{Name: "assets", Path: v.Paths.Assets, ReadOnly: true},
		{Name: "hidden", Path: v.Installed().Path(bundle.PrivateDir), Type: api.VolumeEmptyDir, ReadOnly: true},
		{Name: "route", Path: v.Installed().Path(bundle.GatewayDir)},
	}
}
