//go:build heavy

package lifecycle

import (
	"errors"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

func TestInstallPinsTheImageAndDoctorMissesWhatIsGone(t *testing.T) {
	t.Parallel()
	binary, err := programs.Etcdpivot("plain")
	if err != nil {
		t.Fatal(err)
	}
	site := machines.New(t, kubelet.NodeHosts[0])
	site.Provide(binary)
	m := site.Machine(kubelet.NodeHosts[0].Name)
	m.WriteFile("/root/cluster.yaml", []byte(`apiVersion: etcdpivot.io/v1alpha1
kind: Cluster
name: prod
bootstrap: {node: cp-1}
nodes: [{name: cp-1, address: 10.0.0.11}]
publish: {enabled: false}
`))
	image := api.DefaultImage()
	doctor := func(says string, want bool) {
		t.Helper()
		// Its exit code depends on the stage that the cluster is at.
		if out := m.Run("sh", "-c", "etcdpivot doctor; true"); strings.Contains(out, says) != want {
			t.Errorf("doctor should say %q: %t\n%s", says, want, out)
		}
	}
	m.Run("sh", "-ec", "etcdpivot render --config cluster.yaml --out prod; etcdpivot install --assets prod/hosts/cp-1")
	doctor("has no image "+image, true)

	m.Run("sh", "-ec", "etcdpivot image save --out etcdpivot.tar; ctr -n k8s.io images import etcdpivot.tar")
	m.EnableKubelet()
	kubelet.AwaitPods(t, m, 0)
	doctor(image+" is not pinned", true)

	m.Run("etcdpivot", "install")
	if listed := m.Run("ctr", "-n", "k8s.io", "images", "list", "name=="+image); !strings.Contains(listed, "io.cri-containerd.pinned=pinned") {
		t.Errorf("after the install containerd has\n%s", listed)
	}
	doctor(image+" is not pinned", false)

	const manifest = kubelet.ManifestDir + "/" + kubelet.NodePod + ".yaml"
	m.Run("rm", manifest)
	machines.Eventually(t, "the kubelet has stopped the agent", func() error {
		if _, err := kubelet.StatusOn(m); err == nil {
			return errors.New("it still answers")
		}
		return nil
	})
	doctor(manifest+" is missing", true)
	m.Run("etcdpivot", "install")
	doctor(manifest+" is missing", false)
}
