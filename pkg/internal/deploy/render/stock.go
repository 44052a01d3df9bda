package render

import (
	"fmt"
	"net/netip"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/datadir"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/etcdconfig"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// The names of the files of an ejection. The certificates have kubeadm's, with .crt or .key after them.
const (
	StockCA, StockServer, StockPeer  = "ca", "server", "peer"
	StockHealthcheck, StockAPIServer = "healthcheck-client", "apiserver-etcd-client"
	StockManifest, StockUnit         = "etcd.yaml", "etcd.service"
)

// KubeadmDataDir is where kubeadm expects etcd's data.
const KubeadmDataDir = "/var/lib/etcd"

// StockPair returns the files of one of those certificates in dir.
func StockPair(dir, name string) pki.Files {
	return pki.Files{Cert: filepath.Join(dir, name+".crt"), Key: filepath.Join(dir, name+".key")}
}

// stockView is what the templates of stock etcd see.
type stockView struct {
	*api.Cluster
	Args      []string
	ClientURL string
	Mounts    []mount
}

// StockPKI is where a stock etcd that an ejection sets up keeps its certificates.
func StockPKI(cfg *api.Cluster) string {
	if cfg.Runtime == api.RuntimeSystemd {
		return "/etc/etcd/pki"
	}
	return "/etc/kubernetes/pki/etcd"
}

// StockCommand returns the command that runs a member with stock etcd. Under systemd the data stays where it is.
func StockCommand(d state.ClusterState, m state.Member) []string {
	cfg, dir := &d.Config, datadir.Of(&d.Config, m.Name, "")
	if cfg.Runtime == api.RuntimeStaticPod {
		dir.Data = KubeadmDataDir
	}
	own, peer := api.URL(m.Address, cfg.Ports.Client), api.URL(m.Address, cfg.Ports.Peer)
	listen := []string{api.URL(netip.AddrFrom4([4]byte{127, 0, 0, 1}), cfg.Ports.Client), own}
	if m.Address.IsLoopback() {
		listen = listen[1:]
	}
	for _, at := range cfg.ClientPort.ExtraAddresses {
		if at.Addr().IsUnspecified() && at.Port() == cfg.Ports.Client {
			listen = []string{api.URL(at.Addr(), at.Port())}
		}
	}
	server, peerPair, ca := StockPair(StockPKI(cfg), StockServer), StockPair(StockPKI(cfg), StockPeer), StockPair(StockPKI(cfg), StockCA).Cert
	args := []string{
		"etcd", "--name=" + m.Name, "--data-dir=" + dir.Data,
		"--advertise-client-urls=" + own, "--listen-client-urls=" + strings.Join(listen, ","),
		"--initial-advertise-peer-urls=" + peer, "--listen-peer-urls=" + peer,
		// Without its data it then fails, where "new" would serve an empty cluster.
		"--initial-cluster=" + m.Name + "=" + peer, "--initial-cluster-state=existing",
		"--listen-metrics-urls=http://" + netip.AddrPortFrom(cfg.HealthAddress(m.Name), cfg.Ports.Metrics).String(),
		"--client-cert-auth=true", "--cert-file=" + server.Cert, "--key-file=" + server.Key, "--trusted-ca-file=" + ca,
		"--peer-client-cert-auth=true", "--peer-cert-file=" + peerPair.Cert, "--peer-key-file=" + peerPair.Key, "--peer-trusted-ca-file=" + ca,
	}
	if dir.WALRoot != "" {
		args = append(args, "--wal-dir="+dir.WAL())
	}
	settings := StockSettings(d)
	for _, f := range (state.Flags{{Name: "feature-gates", Value: "InitialCorruptCheck=true"}, {Name: "watch-progress-notify-interval", Value: "5s"}}) {
		if settings.Get(f.Name) == "" {
			args = append(args, "--"+f.Name+"="+f.Value)
		}
	}
	for _, f := range settings {
		args = append(args, "--"+f.Name+"="+f.Value)
	}
	return args
}

// StockSettings are the config's settings as stock etcd's flags.
func StockSettings(d state.ClusterState) state.Flags {
	return append(state.Flags{
		{Name: "quota-backend-bytes", Value: strconv.FormatInt(int64(d.Config.Storage.Quota), 10)},
		{Name: "heartbeat-interval", Value: strconv.FormatInt(d.Timing().Heartbeat.Milliseconds(), 10)},
		{Name: "election-timeout", Value: strconv.FormatInt(d.Timing().Election.Milliseconds(), 10)},
	}, etcdconfig.Flags(&d.Config)...)
}

// EjectFiles returns the certificates, and the manifest or unit, with which stock etcd can run that member.
func EjectFiles(root pki.Pair, d state.ClusterState, m state.Member) (files []state.EjectFile, err error) {
	cfg := &d.Config
	add := func(name string, pair pki.Pair) error {
		key, err := pki.EncodeKey(pair.Key)
		files = append(files, state.EjectFile{Name: name + ".crt", Data: pki.EncodeCerts(pair.Cert())})
		// kubeadm signs with the CA's key on its nodes. No other host gets it.
		if name != StockCA || cfg.Runtime == api.RuntimeStaticPod {
			files = append(files, state.EjectFile{Name: name + ".key", Data: key})
		}
		return err
	}
	if err := add(StockCA, root); err != nil {
		return nil, err
	}
	for _, leaf := range []struct {
		name    string
		profile pki.Profile
	}{
		{StockServer, pki.StockMember(m.Name, m.Address, bundle.ServerNames(cfg)...)},
		{StockPeer, pki.StockMember(m.Name, m.Address)},
		{StockHealthcheck, pki.Client("kube-etcd-healthcheck-client", pki.LeafLifetime)},
		{StockAPIServer, pki.Client("kube-apiserver-etcd-client", pki.LeafLifetime)},
	} {
		pair, err := root.Issue(leaf.profile, nil)
		if err == nil {
			err = add(leaf.name, pair)
		}
		if err != nil {
			return nil, fmt.Errorf("the certificates of %s: %w", m.Name, err)
		}
	}
	v := stockView{cfg, StockCommand(d, m), api.URL(m.Address, cfg.Ports.Client), []mount{{Name: "etcd-data", Path: KubeadmDataDir}, {Name: "etcd-certs", Path: StockPKI(cfg)}}}
	if wal := cfg.VolumeOf(m.Name).WALDir; wal != "" {
		v.Mounts = append(v.Mounts, mount{Name: "etcd-wal", Path: wal})
	}
	file := state.EjectFile{Name: StockManifest}
	if cfg.Runtime == api.RuntimeSystemd {
		file.Name = StockUnit
	}
	file.Data, err = execute("stock-"+file.Name, v)
	return append(files, file), err
}
