package render

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"sigs.k8s.io/yaml"
)

// awkward holds what YAML, the kubelet and systemd each give a meaning to.
const awkward = `/srv/a b/"q" 'r' #c: {d}, [e] $(HOME) $HOME %h \n ; é`

func strict[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

func podsOf(t *testing.T, config string) (node, gateway corev1.Pod) {
	t.Helper()
	dir := rendered(t, config).Host("cp-1")
	return strict[corev1.Pod](t, read(t, dir.Path("manifests", NodeName+".yaml"))), strict[corev1.Pod](t, read(t, dir.Path("manifests", GatewayName+".yaml")))
}

// mountsOf describes each mount as "PATH SOURCE [ro] [late]". A hostPath must have the same path inside as outside.
func mountsOf(t *testing.T, pod corev1.Pod) (mounts []string) {
	t.Helper()
	for _, m := range pod.Spec.Containers[0].VolumeMounts {
		i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == m.Name })
		if i < 0 {
			t.Fatalf("there is no volume %s", m.Name)
		}
		text := m.MountPath
		switch v := pod.Spec.Volumes[i]; {
		case v.EmptyDir != nil:
			text += " emptyDir" + string(v.EmptyDir.Medium)
		case v.HostPath.Path == m.MountPath:
			text += " host"
		}
		if m.ReadOnly {
			text += " ro"
		}
		if m.MountPropagation != nil {
			text += " late"
		}
		mounts = append(mounts, text)
	}
	return mounts
}

func TestTheNodeMountsWhatItsConfigNames(t *testing.T) {
	const assets, data, manifests, backups = "/etc/etcdpivot host", "/var/lib/etcdpivot host late", "/etc/kubernetes/manifests host", "/var/lib/etcdpivot-backups host late"
	for config, want := range map[string][]string{
		"":                                    {assets, data, manifests, backups},
		"storage: {walDir: /mnt/wal}":         {assets, data, "/mnt/wal host late", manifests, backups},
		"storage: {type: EmptyDir}":           {assets, "/var/lib/etcdpivot emptyDir", manifests, backups},
		"storage: {type: Memory}":             {assets, "/var/lib/etcdpivot emptyDirMemory", manifests, backups},
		"backup: {store: 's3://bucket/prod'}": {assets, data, manifests},
		"publish: {kubeconfig: /etc/kubernetes/admin.conf}":    {assets, data, manifests, backups, "/etc/kubernetes host ro"},
		"publish: {kubeconfig: /etc/etcdpivot/private/a.conf}": {assets, data, manifests, backups},
		"publish: {kubeconfig: /etc/etcdpivot2/a.conf}":        {assets, data, manifests, backups, "/etc/etcdpivot2 host ro"},
		"publish: {kubeconfig: /etc/a/a.conf, enabled: false}": {assets, data, manifests, backups, "/etc/a host ro"},
	} {
		node, _ := podsOf(t, oneNode+config)
		if diff := cmp.Diff(want, mountsOf(t, node)); diff != "" {
			t.Errorf("%s:\n%s", config, diff)
		}
	}
}

func TestTheGatewaySeesNoPrivateKeys(t *testing.T) {
	_, gateway := podsOf(t, oneNode)
	want := []string{"/etc/etcdpivot host ro", "/etc/etcdpivot/private emptyDir ro", "/etc/etcdpivot/gateway host"}
	if diff := cmp.Diff(want, mountsOf(t, gateway)); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyALowPortEarnsACapability(t *testing.T) {
	for config, want := range map[string][]corev1.Capability{"": nil, "ports: {client: 443}": {"NET_BIND_SERVICE"}} {
		node, _ := podsOf(t, oneNode+config)
		got := node.Spec.Containers[0].SecurityContext.Capabilities
		if diff := cmp.Diff(&corev1.Capabilities{Add: want, Drop: []corev1.Capability{"ALL"}}, got); diff != "" {
			t.Errorf("%s:\n%s", config, diff)
		}
	}
}

func TestProbesFollowThePorts(t *testing.T) {
	node, gateway := podsOf(t, oneNode+"ports: {metrics: 9001, gateway: 9002}")
	c := node.Spec.Containers[0]
	var got []string
	for _, probe := range []*corev1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
		got = append(got, probe.HTTPGet.Port.String()+probe.HTTPGet.Path)
	}
	got = append(got, gateway.Spec.Containers[0].LivenessProbe.TCPSocket.Port.String())
	if diff := cmp.Diff([]string{"9001/livez", "9001/livez", "9001/readyz", "9002"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestAwkwardPathsStayTextInPods(t *testing.T) {
	config := oneNode + fmt.Sprintf("paths: {assets: %q, manifests: %q}\nstorage: {dataDir: %q, walDir: %q}\npublish: {kubeconfig: %q}\n",
		awkward+"/assets", awkward+"/pods", awkward+"/data", awkward+"/wal", awkward+"/api/conf")
	node, gateway := podsOf(t, config)
	want := []string{awkward + "/assets host", awkward + "/data host late", awkward + "/wal host late", awkward + "/pods host", "/var/lib/etcdpivot-backups host late", awkward + "/api host ro"}
	if diff := cmp.Diff(want, mountsOf(t, node)); diff != "" {
		t.Error(diff)
	}
	// The kubelet turns $$ into $, and expands what is left.
	escaped := `/srv/a b/"q" 'r' #c: {d}, [e] $$(HOME) $$HOME %h \n ; é/assets`
	for command, pod := range map[string]corev1.Pod{"node": node, "gateway": gateway} {
		if diff := cmp.Diff([]string{command, "--assets", escaped}, pod.Spec.Containers[0].Args[:3]); diff != "" {
			t.Error(diff)
		}
	}

	type fragment struct {
		Etcd struct {
			External struct {
				Endpoints                 []string
				CAFile, CertFile, KeyFile string
			}
		}
	}
	if got := strict[fragment](t, read(t, rendered(t, config).Kubeadm())).Etcd.External; got.KeyFile != awkward+"/assets/pki/apiserver-client.key" {
		t.Errorf("kubeadm is given %+v", got)
	}
}

func TestRBACKeepsNamesThatLookLikeOtherTypes(t *testing.T) {
	documents := strings.Split(read(t, rendered(t, oneNode+`publish: {namespace: "123", name: "no"}`).RBAC()), "\n---\n")
	if len(documents) != 4 {
		t.Fatalf("want a Namespace, an account, a Role and a binding, got %q", documents)
	}
	namespace, role, binding := strict[corev1.Namespace](t, documents[0]), strict[rbacv1.Role](t, documents[2]), strict[rbacv1.RoleBinding](t, documents[3])
	if account := strict[corev1.ServiceAccount](t, documents[1]); account.Name != binding.Subjects[1].Name || account.Namespace != binding.Subjects[1].Namespace {
		t.Errorf("the binding names %v, and not the account", binding.Subjects[1])
	}
	got := []string{namespace.Name, role.Namespace, binding.Namespace, role.Name, binding.RoleRef.Name, role.Rules[0].ResourceNames[0], binding.Subjects[0].Name}
	if diff := cmp.Diff([]string{"123", "123", "123", "etcdpivot:no", "etcdpivot:no", "no", "etcdpivot:publishers"}, got); diff != "" {
		t.Error(diff)
	}
	for _, rule := range role.Rules {
		if len(rule.ResourceNames) == 0 && !slices.Equal(rule.Verbs, []string{"create"}) {
			t.Errorf("%s reaches objects of any name", &rule)
		}
	}
}

// analyze returns systemd's own reading of a host's units, and fails on any complaint about them.
func analyze(t *testing.T, config string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), "a b %h $HOME")
	if err := os.WriteFile(binary, nil, 0o755); err != nil {
		t.Fatal(err)
	}
	dir := rendered(t, oneNode+"runtime: Systemd\n"+strings.Replace(config, "BINARY", fmt.Sprintf("%q", binary), 1)).Host("cp-1")
	verify := func(level string) string {
		cmd := exec.Command("systemd-analyze", "verify", "--man=no", dir.Path("systemd", NodeName+".service"), dir.Path("systemd", GatewayName+".service"))
		cmd.Env = append(os.Environ(), "SYSTEMD_LOG_LEVEL="+level)
		out, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("systemd-analyze, of the package systemd: %v\n%s", err, out)
		}
		return string(out)
	}
	// A line that it cannot parse is only a warning.
	if complaints := verify("info"); strings.Contains(complaints, NodeName) {
		t.Errorf("systemd-analyze says:\n%s", complaints)
	}
	return verify("debug")
}

func TestSystemdAcceptsTheUnits(t *testing.T) {
	for config, want := range map[string]string{"": "CapabilityBoundingSet: \n", "ports: {client: 443}": "CapabilityBoundingSet: cap_net_bind_service\n"} {
		if got := analyze(t, "paths: {binary: BINARY}\n"+config); strings.Count(got, want) != 2 {
			t.Errorf("%s: both units should have %q", config, want)
		}
	}
}

func TestAwkwardPathsStayTextInUnits(t *testing.T) {
	got := analyze(t, fmt.Sprintf("paths: {binary: BINARY, assets: %q}\nstorage: {dataDir: %q, walDir: %q}\n", awkward+"/assets", awkward+"/data", awkward+"/wal"))
	// systemd prints a command quoted for a shell, and turns $$ into $ only when it runs it.
	argument := `--assets "/srv/a b/\"q\" 'r' #c: {d}, [e] \$\$(HOME) \$\$HOME %h \\n ; é/assets"` + "\n"
	for _, want := range []string{"node " + argument, "gateway " + argument, "RequiresMountsFor: " + awkward + "/data ", "RequiresMountsFor: " + awkward + "/wal "} {
		if !strings.Contains(got, want) {
			t.Errorf("systemd does not read %s", want)
		}
	}
	if t.Failed() {
		for line := range strings.Lines(got) {
			if strings.Contains(line, "/srv/") {
				t.Log(line)
			}
		}
	}
}

func TestTheGracePeriodsCoverAGracefulStop(t *testing.T) {
	node, gateway := podsOf(t, oneNode)
	got := []*int64{node.Spec.TerminationGracePeriodSeconds, gateway.Spec.TerminationGracePeriodSeconds}
	if diff := cmp.Diff([]*int64{new(int64(45)), new(int64(35))}, got); diff != "" {
		t.Error(diff)
	}
	units := analyze(t, "paths: {binary: BINARY}")
	for want, count := range map[string]int{"TimeoutStopSec: 45s": 1, "TimeoutStopSec: 35s": 1, "Before: kube-apiserver.service": 2} {
		if got := strings.Count(units, want); got != count {
			t.Errorf("%d units have %q, want %d", got, want, count)
		}
	}
}

func TestOnlyPodsWithHostPathsAreUnconfinedBySELinux(t *testing.T) {
	job := func(volume string) corev1.PodSpec {
		out := rendered(t, oneNode+"backup: {cronJob: {schedule: '0 3 * * *', nodeSelector: [a=b], volume: "+volume+"}}")
		return strict[batchv1.CronJob](t, read(t, out.CronJob())).Spec.JobTemplate.Spec.Template.Spec
	}
	node, gateway := podsOf(t, oneNode)
	for _, pod := range []corev1.PodSpec{node.Spec, gateway.Spec, job("{hostPath: /srv/backups}"), job("{persistentVolumeClaim: backups}")} {
		var want *corev1.SELinuxOptions
		if slices.ContainsFunc(pod.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil }) {
			want = &corev1.SELinuxOptions{Type: "spc_t"}
		}
		if diff := cmp.Diff(want, pod.SecurityContext.SELinuxOptions); diff != "" {
			t.Errorf("%s:\n%s", pod.Containers[0].Name, diff)
		}
	}
}
