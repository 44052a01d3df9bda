package render

import (
	"flag"
	"maps"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/atomicfile"
)

var update = flag.Bool("update", false, "rewrite the examples in manifests/")

const examplesDir = "../../../../manifests"

func TestExamplesMatchTheTemplates(t *testing.T) {
	config := read(t, filepath.Join(examplesDir, "cluster.yaml"))
	pods, units := rendered(t, config), rendered(t, config+"runtime: Systemd\n")
	want := map[string]string{"rbac.yaml": read(t, pods.RBAC()), "kubeadm-etcd.yaml": read(t, pods.Kubeadm())}
	for dir, source := range map[string]string{"static-pods": pods.Host("cp-1").Path("manifests"), "systemd": units.Host("cp-1").Path("systemd")} {
		for name, content := range files(t, source) {
			want[filepath.Join(dir, name)] = content
		}
	}
	maps.Copy(want, monitoringExamples(t))
	if *update {
		for name, content := range want {
			if err := atomicfile.Write(filepath.Join(examplesDir, name), []byte(content), atomicfile.Public); err != nil {
				t.Fatal(err)
			}
		}
	}
	got := files(t, examplesDir)
	delete(got, "README.md")
	delete(got, "cluster.yaml")
	delete(got, "cluster.schema.json") // pkg/api checks that one.
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("manifests/ has drifted; run this test with -update, and remove what is no longer rendered (-want +got):\n%s", diff)
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}
