package kubelet

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdpivot/etcdpivot/test/internal/machines"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// The stock releases: kubeadm's oldest of 3.6, the newest of 3.6, and the one that etcdpivot embeds.
const OldestStock, NewestStock, EmbeddedStock = "3.6.5", "3.6.17", ""

func StockEtcd(t testing.TB, version string) string {
	t.Helper()
	path, err := programs.Stock("etcd")
	if version != EmbeddedStock {
		path, err = programs.StockOf(version, "etcd")
	}
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// StockCluster is one that stock etcd has founded, whichever program runs its members now.
type StockCluster struct {
	t      testing.TB
	Site   *machines.Site
	Nodes  []*machines.Machine
	Client ClientFiles
	// Founded is its identity at first.
	Founded string
	lease   clientv3.LeaseID
	keys    int
}

// NewStockSite boots that many nodes, with a binary that can be killed at its crash points.
func NewStockSite(t testing.TB, nodes int, systemd bool) *StockCluster {
	t.Helper()
	binary, err := programs.Etcdpivot("faults", "-tags", "faults")
	if err != nil {
		t.Fatal(err)
	}
	hosts := slices.Clone(NodeHosts[:nodes])
	for i := range hosts {
		hosts[i].Systemd = systemd
	}
	c := &StockCluster{t: t, Site: machines.New(t, hosts...)}
	c.Site.Provide(binary)
	for _, host := range hosts {
		c.Nodes = append(c.Nodes, c.Site.Machine(host.Name))
	}
	return c
}

// NewStockUnits runs etcd under systemd as an ordinary user. The first node has a config file, the second
// its environment, and the third its command line. Prepare, if set, is run on each before etcd starts.
func NewStockUnits(t testing.TB, version string, nodes int, prepare string) *StockCluster {
	t.Helper()
	c := NewStockSite(t, nodes, true)
	c.Client = ClientFiles{"/etc/etcd/pki/ca.crt", "/etc/etcd/pki/healthcheck-client.crt", "/etc/etcd/pki/healthcheck-client.key"}
	c.Site.Provide(StockEtcd(t, version))
	etcdctl, err := programs.Stock("etcdctl")
	if err != nil {
		t.Fatal(err)
	}
	c.Site.Provide(etcdctl)
	var peers []string
	for _, m := range c.Nodes {
		peers = append(peers, fmt.Sprintf("%s=https://%s:2380", m.Name, m.Address))
	}
	for i, m := range c.Nodes {
		m.WriteFile("/root/certs.yaml", fmt.Appendf(nil, `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %s}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.0
certificatesDir: /root/pki
etcd: {local: {serverCertSANs: [etcd.example.com]}}
`, m.Address))
		m.Run("sh", "-ec", `for cert in ca server peer healthcheck-client; do kubeadm init phase certs etcd-$cert --config certs.yaml; done
			mkdir -p /etc/etcd /var/lib/etcd; cp -r pki/etcd /etc/etcd/pki
			`+prepare+`
			chown -R nobody:nogroup /etc/etcd /var/lib/etcd`)
		for _, next := range c.Nodes[i+1:] {
			for _, file := range []string{"/root/pki/etcd/ca.crt", "/root/pki/etcd/ca.key"} {
				next.WriteFile(file, m.ReadFile(file))
			}
		}
		m.WriteFile("/etc/systemd/system/etcd.service", []byte("[Service]\nType=notify\nUser=nobody\nRestart=always\n"+stockSettings(m, i, peers)+"\n[Install]\nWantedBy=multi-user.target\n"))
		m.Run("sh", "-ec", "systemctl enable etcd; systemctl start --no-block etcd")
	}
	c.Begin()
	return c
}

func stockSettings(m *machines.Machine, style int, peers []string) string {
	client, peer := "https://"+clientPort(m), "https://"+m.Address.String()+":2380"
	settings := []string{
		"name=" + m.Name, "data-dir=/var/lib/etcd", "initial-cluster=" + strings.Join(peers, ","), "quota-backend-bytes=4294967296", "max-txn-ops=256",
		"listen-client-urls=https://127.0.0.1:2379," + client, "advertise-client-urls=" + client, "listen-peer-urls=" + peer, "initial-advertise-peer-urls=" + peer,
		"feature-gates=InitialCorruptCheck=true",
	}
	const files = "{cert-file: /etc/etcd/pki/%[1]s.crt, key-file: /etc/etcd/pki/%[1]s.key, trusted-ca-file: /etc/etcd/pki/ca.crt, client-cert-auth: true}\n"
	if style == 0 {
		text := "client-transport-security: " + fmt.Sprintf(files, "server") + "peer-transport-security: " + fmt.Sprintf(files, "peer")
		for _, setting := range settings {
			text += strings.Replace(setting, "=", ": ", 1) + "\n"
		}
		m.WriteFile("/etc/etcd/etcd.yaml", []byte(text))
		return "ExecStart=etcd --config-file /etc/etcd/etcd.yaml"
	}
	for prefix, name := range map[string]string{"": "server", "peer-": "peer"} {
		settings = append(settings, prefix+"client-cert-auth=true", prefix+"trusted-ca-file=/etc/etcd/pki/ca.crt",
			prefix+"cert-file=/etc/etcd/pki/"+name+".crt", prefix+"key-file=/etc/etcd/pki/"+name+".key")
	}
	if style > 1 {
		return "ExecStart=etcd --" + strings.Join(settings, " --")
	}
	text := "ExecStart=etcd"
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		text += "\nEnvironment=ETCD_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")) + "=" + value
	}
	return text
}

// AddAPIServer runs a kube-apiserver as a unit that requires the host's etcd.
func (c *StockCluster) AddAPIServer(m *machines.Machine) {
	c.Site.Provide(machines.Kube(c.t, "kube-apiserver"))
	m.Run("sh", "-ec", "mkdir api; openssl genrsa -out api/sa.key; openssl rsa -in api/sa.key -pubout -out api/sa.pub")
	m.WriteFile("/etc/systemd/system/kube-apiserver.service", fmt.Appendf(nil, `[Unit]
Requires=etcd.service
[Service]
ExecStart=kube-apiserver --etcd-servers https://127.0.0.1:2379 --etcd-cafile=%s --etcd-certfile=%s --etcd-keyfile=%s \
  --advertise-address=%s --cert-dir=/root/api --service-cluster-ip-range=10.96.0.0/16 --authorization-mode=RBAC \
  "--service-account-issuer=50%%%% of $$a name" --service-account-key-file=/root/api/sa.pub --service-account-signing-key-file=/root/api/sa.key
`, c.Client.CA, c.Client.Cert, c.Client.Key, m.Address))
	m.Run("systemctl", "start", "kube-apiserver")
	machines.Eventually(c.t, "kube-apiserver is ready", func() error {
		_, err := m.Try("curl", "-fsk", "https://127.0.0.1:6443/readyz")
		return err
	})
}

// Call waits until the call succeeds at the member on m, by way of 127.0.0.1 and with a certificate from before any swap.
func (c *StockCluster) Call(m *machines.Machine, what string, do func(context.Context, *clientv3.Client) error) {
	c.t.Helper()
	config := c.Client.Read(c.t, m)
	machines.Eventually(c.t, m.Name+": "+what, func() error { return WithEtcd(m, "127.0.0.1:2379", config, do) })
}

func (c *StockCluster) identity(m *machines.Machine) (identity string) {
	c.t.Helper()
	c.Call(m, "the members are listed", func(ctx context.Context, client *clientv3.Client) error {
		list, err := client.MemberList(ctx)
		if err != nil {
			return err
		}
		identity = fmt.Sprintf("cluster %x:", list.Header.ClusterId)
		for _, member := range list.Members {
			identity += fmt.Sprintf(" %s=%x", member.Name, member.ID)
		}
		return nil
	})
	return identity
}

func (c *StockCluster) Status(m *machines.Machine) (status *clientv3.StatusResponse) {
	c.t.Helper()
	c.Call(m, "its status is read", func(ctx context.Context, client *clientv3.Client) (err error) {
		if _, err = client.Get(ctx, "health"); err == nil {
			status, err = client.Status(ctx, client.Endpoints()[0])
		}
		return err
	})
	return status
}

// Begin notes the cluster's identity, and grants the lease that every key of the test has.
func (c *StockCluster) Begin() {
	c.t.Helper()
	for _, m := range c.Nodes {
		c.Status(m)
	}
	c.Founded = c.identity(c.Nodes[0])
	c.Call(c.Nodes[0], "a lease is granted", func(ctx context.Context, client *clientv3.Client) error {
		lease, err := client.Grant(ctx, 7200)
		if err == nil {
			c.lease = lease.ID
		}
		return err
	})
}

// Verify writes a key through each node, and checks there that the identity and all earlier keys are as they were.
func (c *StockCluster) Verify() {
	c.t.Helper()
	for _, m := range c.Nodes {
		c.keys++
		var attached int
		c.Call(m, "a key is written", func(ctx context.Context, client *clientv3.Client) error {
			if _, err := client.Put(ctx, fmt.Sprint("/kept/", c.keys), "", clientv3.WithLease(c.lease)); err != nil {
				return err
			}
			lease, err := client.TimeToLive(ctx, c.lease, clientv3.WithAttachedKeys())
			if err == nil {
				attached = len(lease.Keys)
			}
			return err
		})
		if identity := c.identity(m); attached != c.keys || identity != c.Founded {
			c.t.Fatalf("%s has %d of %d keys, and is %s, which was %s", m.Name, attached, c.keys, identity, c.Founded)
		}
	}
}

// LeaderLast returns the nodes in the order that a plan gives.
func (c *StockCluster) LeaderLast() (nodes []*machines.Machine) {
	var leader []*machines.Machine
	for _, m := range c.Nodes {
		if status := c.Status(m); status.Leader == status.Header.MemberId {
			leader = append(leader, m)
		} else {
			nodes = append(nodes, m)
		}
	}
	return append(nodes, leader...)
}

// WantVersions checks which etcd runs on m, and waits until its data has that version.
func (c *StockCluster) WantVersions(m *machines.Machine, runs, stores string) {
	c.t.Helper()
	machines.Eventually(c.t, m.Name+" stores data of "+stores, func() error {
		status := c.Status(m)
		if !strings.HasPrefix(status.Version, runs) {
			c.t.Fatalf("%s runs etcd %s, want %s", m.Name, status.Version, runs)
		}
		if !strings.HasPrefix(status.StorageVersion, stores) {
			return errors.New("it has " + status.StorageVersion)
		}
		return nil
	})
}

// Adopt runs adopt on the first node, after that edit of its config if there is one, and hands out the bundles.
func (c *StockCluster) Adopt(sed string) {
	c.t.Helper()
	first := c.Nodes[0]
	if first.Run("etcdpivot", "adopt", "--name", "prod", "--out", "prod"); sed != "" {
		first.Run("sed", "-i", sed, "prod/cluster.yaml")
		first.Run("etcdpivot", "adopt", "--name", "prod", "--out", "prod")
	}
	for _, m := range c.Nodes {
		m.Run("rm", "-rf", "bundle")
		first.Run("scp", "-r", "prod/hosts/"+m.Name, m.Name+":bundle")
	}
}

// Exits runs a shell command, and fails the test unless it ends with that code and says all that.
func Exits(t testing.TB, m *machines.Machine, code int, command string, says ...string) {
	t.Helper()
	out, err := m.Try("sh", "-c", "("+command+") 2>&1")
	var got int
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got = exit.ExitCode()
	}
	if got != code || slices.ContainsFunc(says, func(text string) bool { return !strings.Contains(out, text) }) {
		t.Fatalf("on %s, %q ended with %d; want %d, and %q:\n%s", m.Name, command, got, code, says, out)
	}
}
