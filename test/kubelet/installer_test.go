//go:build kubelet

package kubelet

import (
	"crypto/rand"
	"fmt"
	"strings"
	"testing"

	"k8s.io/client-go/util/keyutil"

	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

func TestStaticPodsTakeOverFromABootstrapMachineAndSurviveReboots(t *testing.T) {
	t.Parallel()
	site, nodes := newSite(t, append(nodeHosts, installerHost, bootstrapHost)...)
	installer, boot := site.Machine(installerHost.Name), site.Machine(bootstrapHost.Name)
	plain, splitWAL, inMemory := nodes[0], nodes[1], nodes[2]
	guide := readGuide(t, site, "installer.md")
	guide.hasSections("Configure", "Render", "Load the image", "Install", "Bootstrap", "Wait", "Other choices", "Release")

	guide.follow("Configure")
	installer.WriteFile("/root/cluster.yaml", []byte(strings.NewReplacer(
		"name: cp-2,", "name: cp-2, storage: {walDir: /var/lib/fast},",
		"name: cp-3,", "name: cp-3, storage: {type: Memory},",
	).Replace(string(installer.ReadFile("/root/cluster.yaml")))))
	guide.follow("Render", "Load the image", "Install")

	// The nodes come late, to a cluster that already holds data.
	boot.EnableKubelet()
	bootstrapped := guide.begin("Bootstrap")
	var written ledger
	written.write(t, boot)
	startAPIServer(t, site, boot)
	for _, m := range nodes {
		m.EnableKubelet()
	}
	bootstrapped()
	guide.follow("Wait")
	awaitPublished(t, boot)
	boot.PowerOff()

	installed := awaitHealthy(t, plain)
	for _, m := range nodes {
		awaitPods(t, m, 0)
	}
	written.verify(t, nodes)
	for m, want := range map[*machines.Machine]string{plain: "/var/lib/etcdpivot/member/wal", splitWAL: "/var/lib/fast/wal", inMemory: "/volumes/kubernetes.io~empty-dir/data/member/wal"} {
		if got := strings.TrimSpace(m.Run("find", "/var/lib", "-type", "d", "-name", "wal", "-not", "-path", "*/containerd/*")); !strings.HasSuffix(got, want) {
			t.Errorf("%s keeps its WAL in %q, want %s", m.Name, got, want)
		}
	}

	t.Log("One node is off while the others take writes, then returns.")
	splitWAL.PowerOff()
	written.write(t, plain)
	splitWAL.Boot()
	awaitPods(t, splitWAL, 1)
	awaitHealthy(t, splitWAL)
	written.verify(t, nodes)

	t.Log("All three lose power at once.")
	written.write(t, inMemory)
	for _, m := range nodes {
		m.PowerOff()
	}
	for _, m := range nodes {
		m.Boot()
	}
	rebooted := awaitHealthy(t, plain)
	written.verify(t, nodes)
	awaitPods(t, plain, 1)
	awaitPods(t, splitWAL, 2)
	awaitPods(t, inMemory, 1)
	if rebooted.ClusterID != installed.ClusterID {
		t.Errorf("the cluster was %s, and is %s", installed.ClusterID, rebooted.ClusterID)
	}
	for _, m := range nodes {
		// A member that lost its log has to come back as a new one, and no other may.
		before, after := memberOf(installed, m.Name).ID, memberOf(rebooted, m.Name).ID
		if (before != after) != (m == inMemory) {
			t.Errorf("%s was member %s, and is %s", m.Name, before, after)
		}
	}
}

// startAPIServer is the installer's own part: a kube-apiserver behind the machine's gateway, and its kubeconfig.
func startAPIServer(t testing.TB, site *machines.Site, m *machines.Machine) (token string) {
	t.Helper()
	site.Provide(machines.Kube(t, "kube-apiserver"))
	token = rand.Text()
	runAPIServer(t, m, token)
	m.WriteFile(adminConf, fmt.Appendf(nil, `apiVersion: v1
kind: Config
current-context: it
contexts: [{name: it, context: {cluster: it, user: it}}]
users: [{name: it, user: {token: %q}}]
clusters: [{name: it, cluster: {server: "https://%s:6443", certificate-authority: /root/api/apiserver.crt}}]
`, token, m.Address))
	return token
}

// runAPIServer lets the bearer of the token do anything. Its process ID is in /run/kube-apiserver.pid.
func runAPIServer(t testing.TB, m *machines.Machine, token string, flags ...string) *process {
	t.Helper()
	m.WriteFile("/root/tokens.csv", []byte(token+",admin,admin,system:masters\n"))
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		t.Fatal(err)
	}
	m.WriteFile("/root/api/sa.key", signingKey)
	return start(t, m, "sh", append([]string{
		"-c", `echo $$ >/run/kube-apiserver.pid && exec kube-apiserver "$@"`, "sh",
		"--etcd-servers=https://" + gatewayAddress, "--etcd-cafile=" + apiServerClient.ca, "--etcd-certfile=" + apiServerClient.cert, "--etcd-keyfile=" + apiServerClient.key,
		"--advertise-address=" + m.Address.String(), "--cert-dir=/root/api", "--token-auth-file=/root/tokens.csv", "--service-cluster-ip-range=10.96.0.0/16",
		"--service-account-issuer=https://localhost", "--service-account-key-file=/root/api/sa.key", "--service-account-signing-key-file=/root/api/sa.key",
	}, flags...)...)
}
