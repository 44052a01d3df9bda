package render

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestPodSettingsStayText(t *testing.T) {
	const odd = "a: \"b\" #c\n{{d}} $(E)=\\"
	var cfg api.Cluster
	cfg.Default()
	before := state.PodConfigOf(&cfg).Revision()
	settings := api.Pod{Labels: []string{"on=010"}, Annotations: []string{"note=" + odd}}
	settings.Resources = api.Resources{Requests: api.ResourceList{CPU: "010"}, Limits: api.ResourceList{Memory: "1.5Gi"}}
	if cfg.Pods.Gateway = settings; state.PodConfigOf(&cfg).Revision() != before {
		t.Error("the gateway's settings roll the nodes out")
	}
	if cfg.Pods.Node = settings; state.PodConfigOf(&cfg).Revision() == before {
		t.Error("the node's settings start no rollout")
	}
	for _, w := range Workloads(api.RuntimeStaticPod, "cp-1") {
		text, err := w.Render(&cfg, "cp-1")
		if err != nil {
			t.Fatal(err)
		}
		pod := strict[corev1.Pod](t, string(text))
		r := pod.Spec.Containers[0].Resources
		if pod.Labels["on"] != "010" || pod.Labels["tier"] == "" || pod.Annotations["note"] != odd ||
			r.Requests.Cpu().Value() != 10 || r.Requests.Memory().IsZero() || r.Limits.Memory().Value() != 3<<29 || len(r.Limits) != 1 {
			t.Errorf("%s is\n%s", w.File, text)
		}
	}
}
