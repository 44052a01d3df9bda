//go:build kubelet

package kubelet

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

func TestTheKubeadmGuideEndsInAControlPlane(t *testing.T) {
	t.Parallel()
	site, nodes := newSite(t, nodeHosts...)
	first := nodes[0]
	loadKubernetesImages(t, site, nodes...)
	guide := readGuide(t, site, "kubeadm.md")
	guide.hasSections("Render", "Install", "Start the first node", "Let etcdpivot publish", "Join the other nodes", "Check")

	guide.follow("Render", "Install")
	own := map[*machines.Machine][]byte{}
	for _, m := range nodes {
		own[m] = m.ReadFile(apiServerClient.key)
	}
	guide.follow("Start the first node", "Let etcdpivot publish")
	for _, s := range guide.section("Join the other nodes") {
		if s.machine == first.Name {
			guide.run(s)
			continue
		}
		m := site.Machine(s.machine)
		if m == nodes[2] {
			awaitLearner(t, first, nodes[1].Name)
			writeThrough(t, nodes[1], "as-a-learner")
		}
		stamp := func() string { return m.Run("stat", "--format", "%i %y", apiServerClient.key) }
		installed := stamp()
		guide.run(s)
		if stamp() == installed {
			t.Errorf("nothing wrote %s's client key, so the guide warns of what no longer happens", m.Name)
		}
	}
	guide.follow("Check")

	if status := awaitHealthy(t, first); !status.Is(api.ConditionPublished) {
		t.Errorf("Published is %+v", status.Condition(api.ConditionPublished))
	}
	awaitPublished(t, first)
	for _, m := range nodes {
		machines.Eventually(t, m.Name+" has its own client key", func() error {
			if !bytes.Equal(m.ReadFile(apiServerClient.key), own[m]) {
				return errors.New("it has another")
			}
			return nil
		})
		apiServerClient.read(t, m) // The certificate has to match it.
		writeThrough(t, m, "from-"+m.Name)
		awaitPods(t, m, 0)
		server := m.AwaitReady("kube-apiserver")
		if flags := strings.Join(server.Spec.Containers[0].Command, " "); !strings.Contains(flags+" ", "--etcd-servers=https://"+gatewayAddress+" ") {
			t.Errorf("%s runs %s", m.Name, flags)
		}
		// It exits once if it starts between the agent's putting back the key and the certificate.
		if server.Restarts() > 1 {
			t.Errorf("%s's kube-apiserver has restarted %d times", m.Name, server.Restarts())
		}
		// A manifest that the API refuses still runs, but nobody sees it there.
		machines.Eventually(t, "the API mirrors "+m.Name+"'s pods", func() error {
			_, err := kubectl(first, "get", "pods", nodePod+"-"+m.Name, gatewayPod+"-"+m.Name)
			return err
		})
	}
	for _, forbidden := range [][]string{{"get", "secrets"}, {"update", "endpoints/other"}, {"list", "configmaps"}} {
		out, _ := first.Try("kubectl", append([]string{"--kubeconfig", "publisher.conf", "-n", "kube-system", "auth", "can-i"}, forbidden...)...)
		if strings.TrimSpace(out) != "no" {
			t.Errorf("may the publisher %s? %s", forbidden, out)
		}
	}

	t.Log("The same rights are enough to publish again after a deletion.")
	if _, err := kubectl(first, "delete", "service", "host-etcd"); err != nil {
		t.Fatal(err)
	}
	awaitPublished(t, first)
}

// loadKubernetesImages builds all that kubeadm asks for but etcd. The add-ons only wait: kube-proxy would set machine-wide sysctls.
func loadKubernetesImages(t testing.TB, site *machines.Site, nodes ...*machines.Machine) {
	t.Helper()
	version := strings.TrimSpace(nodes[0].Run("kubeadm", "version", "-o", "short"))
	for image := range strings.FieldsSeq(nodes[0].Run("kubeadm", "config", "images", "list", "--kubernetes-version", version, "--image-repository", "localhost")) {
		command, _, _ := strings.Cut(path.Base(image), ":")
		program := site.Pause()
		switch command {
		case "etcd":
			continue
		case "kube-apiserver", "kube-controller-manager", "kube-scheduler":
			program = machines.Kube(t, command)
		}
		archive := site.Image(image, program, command)
		for _, m := range nodes {
			m.Import(archive)
		}
	}
}

func awaitLearner(t testing.TB, m *machines.Machine, name string) {
	t.Helper()
	machines.Eventually(t, name+" is a learner", func() error {
		status, err := statusOn(m)
		if err == nil && memberOf(status, name).Role != api.RoleLearner {
			err = fmt.Errorf("the members are %+v", status.Members)
		}
		return err
	})
}

// writeThrough creates an object at the machine's own kube-apiserver, and reads it at the first node's.
func writeThrough(t testing.TB, m *machines.Machine, name string) {
	t.Helper()
	m.AwaitReady("kube-apiserver")
	if _, err := kubectl(m, "--server", "https://"+m.Address.String()+":6443", "create", "configmap", name, "--from-literal", "by="+m.Name); err != nil {
		t.Fatal(err)
	}
	if got, err := kubectl(m, "get", "configmap", name, "-o", "jsonpath={.data.by}"); err != nil || got != m.Name {
		t.Fatalf("%s reads back as %q (%v)", name, got, err)
	}
}
