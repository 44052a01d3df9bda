package service

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

const manifest = `# A comment.
apiVersion: v1
kind: Pod
spec:
  securityContext: {runAsUser: 1000}
  containers:
  - name: etcd
    args: [--listen-peer-urls=https://10.0.0.1:2380, --data-dir=/var/etcd/data, --cert-file=/var/etcd/pki/a.crt]
    volumeMounts: [{name: all, mountPath: /var/etcd}, {name: pki, mountPath: /var/etcd/pki, subPath: etcd}]
  volumes: [{name: all, hostPath: {path: /mnt/disk}}, {name: pki, hostPath: {path: /etc/pki}}]
`

func newPod(t *testing.T) Pod {
	p := Pod{filepath.Join(t.TempDir(), "etcd.yaml"), Kind{Command: "no-such-program"}}
	if err := os.WriteFile(p.Manifest, []byte(manifest), 0o600); err != nil {
		t.Fatal(err)
	}
	return p
}

func TestAPodIsFoundWithTheHostsPaths(t *testing.T) {
	p := newPod(t)
	found := Etcd(2380).Find(t.Context(), filepath.Dir(p.Manifest))
	if len(found) != 1 || found[0].Flags.Get("data-dir") != "/mnt/disk/data" || found[0].Flags.Get("cert-file") != "/etc/pki/etcd/a.crt" || !found[0].Unprivileged {
		t.Errorf("found %+v", found)
	}
	if other := Etcd(1).Find(t.Context(), filepath.Dir(p.Manifest)); len(other) > 0 {
		t.Errorf("another port's etcd is %+v", other)
	}
}

func TestAnUnreadableConfigFileIsNamed(t *testing.T) {
	for content, readable := range map[string]bool{"name: a\n": true, "name: [a\n": false, "": false} {
		manifests, data := t.TempDir(), t.TempDir()
		pod := "{apiVersion: v1, kind: Pod, spec: {volumes: [{name: all, hostPath: {path: " + data + "}}], containers: " +
			"[{name: etcd, command: [etcd, --config-file=/conf/etcd.yaml], volumeMounts: [{name: all, mountPath: /conf}]}]}}"
		if err := errors.Join(os.WriteFile(filepath.Join(manifests, "etcd.yaml"), []byte(pod), 0o600), os.WriteFile(filepath.Join(data, "etcd.yaml"), []byte(content), 0o600)); err != nil {
			t.Fatal(err)
		}
		if err := CheckEtcdConfig(t.Context(), manifests); (err == nil) != readable || err != nil && !strings.Contains(err.Error(), data) {
			t.Errorf("a config file of %q gives %v", content, err)
		}
	}
}

func TestStoppingAndStartingAPodMayBeRepeated(t *testing.T) {
	p := newPod(t)
	for range 2 {
		if err := p.Stop(t.Context()); err != nil || !p.Defined(t.Context()) {
			t.Fatalf("a stopped pod must stay defined: %v", err)
		}
	}
	if _, err := os.Stat(p.Manifest); err == nil {
		t.Error("the kubelet still sees the manifest")
	}
	for range 2 {
		if err := p.Start(t.Context()); err != nil {
			t.Fatal(err)
		}
	}
	if text, err := os.ReadFile(p.Manifest); string(text) != manifest {
		t.Errorf("the manifest is now %q (%v)", text, err)
	}
}

func TestUnmountUndoesMount(t *testing.T) {
	before, err := newPod(t).Spec()
	if err != nil {
		t.Fatal(err)
	}
	pod := before.DeepCopy()
	Mount(pod, "seen", "/var/etcd/pki/below", true)
	Mount(pod, "new", "/var/etcdpivot", true)
	if got, want := pod.Spec.Containers[0].VolumeMounts[2:], []corev1.VolumeMount{{Name: "new", MountPath: "/var/etcdpivot", ReadOnly: true}}; !reflect.DeepEqual(got, want) {
		t.Errorf("the new mounts are %+v", got)
	}
	if Unmount(pod, "/var/etcdpivot"); !reflect.DeepEqual(pod, before) {
		t.Errorf("the pod is left as %+v", pod.Spec)
	}
}
