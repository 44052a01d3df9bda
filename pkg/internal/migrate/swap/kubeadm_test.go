package swap

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestKubeadmGetsItsFormerEtcdSectionBack(t *testing.T) {
	const before = "etcd:\n  local:\n    dataDir: /mine\nkind: ClusterConfiguration\n"
	const adopted = "etcd:\n  external: {}\nkind: ClusterConfiguration\n"
	config := &corev1.ConfigMap{Data: map[string]string{"ClusterConfiguration": before}}
	for i, step := range []struct {
		section, want     string
		external, changed bool
	}{
		{`{"external": {}}`, adopted, true, true},
		{`{"external": {}}`, adopted, true, false},
		{`{"local": {}}`, before, false, true},
		{`{"local": {}}`, before, false, false},
	} {
		changed, err := setEtcdSection(config, []byte(step.section), step.external)
		if got := config.Data["ClusterConfiguration"]; err != nil || changed != step.changed || got != step.want {
			t.Fatalf("step %d gave %t, %v and\n%s", i, changed, err, got)
		}
	}
	if len(config.Annotations) > 0 {
		t.Errorf("%v is left", config.Annotations)
	}
}
