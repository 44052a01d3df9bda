package kubelet

import (
	"path"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

// LoadKubernetesImages builds all that kubeadm asks for but etcd. The add-ons only wait: kube-proxy would set machine-wide sysctls.
func LoadKubernetesImages(t testing.TB, site *machines.Site, nodes ...*machines.Machine) {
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

// WriteThrough creates an object at the machine's own kube-apiserver, and reads it at the first node's.
func WriteThrough(t testing.TB, m *machines.Machine, name string) {
	t.Helper()
	m.AwaitReady("kube-apiserver")
	if _, err := Kubectl(m, "--server", "https://"+m.Address.String()+":6443", "create", "configmap", name, "--from-literal", "by="+m.Name); err != nil {
		t.Fatal(err)
	}
	if got, err := Kubectl(m, "get", "configmap", name, "-o", "jsonpath={.data.by}"); err != nil || got != m.Name {
		t.Fatalf("%s reads back as %q (%v)", name, got, err)
	}
}
