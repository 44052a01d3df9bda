//go:build heavy

package guides

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

func TestTheKubeadmGuideEndsInAControlPlane(t *testing.T) {
	t.Parallel()
	site, nodes := kubelet.NewSite(t, kubelet.NodeHosts...)
	first := nodes[0]
	kubelet.LoadKubernetesImages(t, site, nodes...)
	guide := kubelet.ReadGuide(t, site, "kubeadm.md")
	guide.HasSections("Render", "Install", "Start the first node", "Let etcdpivot publish", "Join the other nodes", "Check")

	guide.Follow("Render", "Install")
	own := map[*machines.Machine][]byte{}
	for _, m := range nodes {
		own[m] = m.ReadFile(kubelet.APIServerClient.Key)
	}
	guide.Follow("Start the first node", "Let etcdpivot publish")
	for _, s := range guide.Section("Join the other nodes") {
		if s.Machine == first.Name {
			guide.Run(s)
			continue
		}
		m := site.Machine(s.Machine)
		if m == nodes[2] {
			awaitLearner(t, first, nodes[1].Name)
			kubelet.WriteThrough(t, nodes[1], "as-a-learner")
		}
		stamp := func() string { return m.Run("stat", "--format", "%i %y", kubelet.APIServerClient.Key) }
		installed := stamp()
		guide.Run(s)
		if stamp() == installed {
			t.Errorf("nothing wrote %s's client key, so the guide warns of what no longer happens", m.Name)
		}
	}
	guide.Follow("Check")

	if status := kubelet.AwaitHealthy(t, first); !status.Is(api.ConditionPublished) {
		t.Errorf("Published is %+v", status.Condition(api.ConditionPublished))
	}
	awaitPublished(t, first)
	for _, m := range nodes {
		machines.Eventually(t, m.Name+" has its own client key", func() error {
			if !bytes.Equal(m.ReadFile(kubelet.APIServerClient.Key), own[m]) {
				return errors.New("it has another")
			}
			return nil
		})
		kubelet.APIServerClient.Read(t, m) // The certificate has to match it.
		kubelet.WriteThrough(t, m, "from-"+m.Name)
		kubelet.AwaitPods(t, m, 0)
		server := m.AwaitReady("kube-apiserver")
		if flags := strings.Join(server.Spec.Containers[0].Command, " "); !strings.Contains(flags+" ", "--etcd-servers=https://"+kubelet.GatewayAddress+" ") {
			t.Errorf("%s runs %s", m.Name, flags)
		}
		// It exits once if it starts between the agent's putting back the key and the certificate.
		if server.Restarts() > 1 {
			t.Errorf("%s's kube-apiserver has restarted %d times", m.Name, server.Restarts())
		}
		// A manifest that the API refuses still runs, but nobody sees it there.
		machines.Eventually(t, "the API mirrors "+m.Name+"'s pods", func() error {
			_, err := kubelet.Kubectl(first, "get", "pods", kubelet.NodePod+"-"+m.Name, kubelet.GatewayPod+"-"+m.Name)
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
	if _, err := kubelet.Kubectl(first, "delete", "service", "host-etcd"); err != nil {
		t.Fatal(err)
	}
	awaitPublished(t, first)
}

func awaitLearner(t testing.TB, m *machines.Machine, name string) {
	t.Helper()
	machines.Eventually(t, name+" is a learner", func() error {
		status, err := kubelet.StatusOn(m)
		if err == nil && kubelet.MemberOf(status, name).Role != api.RoleLearner {
			err = fmt.Errorf("the members are %+v", status.Members)
		}
		return err
	})
}
