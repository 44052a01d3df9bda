package core

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestDoctorBeforeAndAfterTheInstall(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{HoldAt: api.StageScaleUp, Configure: e2e.FoundOnNode})
	h := c.Host("cp-2")
	local := func() sandbox.Result { return c.On(h.Name, "doctor", "-o", "json", "--data-dir", h.DataDir()) }
	c.Expect(local(), 0)
	found := c.Findings(local())
	for _, check := range []string{"address", "ports", "links", "clock", "certificates", "data", "api", "version"} {
		c.Finds(found, h.Name, check, api.SeverityOK)
	}
	// These two depend on the machine.
	c.Finds(found, h.Name, "fsync", "", "99th percentile")
	c.Finds(found, h.Name, "space", "", "free")

	squatter, err := h.Spawn(sandbox.Command{Name: "squatter", Args: []string{e2e.Binary, "gateway", "--assets", h.Assets(), "--listen", "10.77.0.12:2380"}})
	c.Must(err)
	c.LogSays("squatter", "listens")
	c.Finds(c.Findings(local()), h.Name, "ports", api.SeverityError, "peer port 10.77.0.12:2380")
	c.Must(c.Resume(c.Ctx))
	c.Says("cp-2 is blocked", "the peer port 10.77.0.12:2380 is in use")
	c.Must(squatter.Kill())
	c.Healthy()
	c.Expect(c.Etcdpivot(c.Ctx, "doctor"), 0, "Errors: 0")

	pod, err := os.ReadFile(filepath.Join(h.Assets(), "manifests", "etcdpivot.yaml"))
	c.Must(err)
	manifests := c.Config().Paths.Manifests
	c.Must(errors.Join(
		os.MkdirAll(manifests, 0o755),
		os.WriteFile(filepath.Join(manifests, "etcdpivot.yaml.old"), pod, 0o600),
		os.WriteFile(filepath.Join(manifests, "etcd.yaml.backup"), []byte("{apiVersion: v1, kind: Pod, metadata: {name: etcd}}"), 0o600),
		c.Host("cp-3").BlockOutbound(2380),
		c.Published().Core.RESTClient().Delete().AbsPath("/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/rolebindings/etcdpivot:host-etcd").Do(c.Ctx).Error(),
	))
	c.Eventually(func() error {
		result := c.Etcdpivot(c.Ctx, "doctor", "-o", "json")
		if found = c.Findings(result); result.ExitCode != 1 || !strings.Contains(result.Stdout, "may not get services") {
			return fmt.Errorf("the lost rights are not found: %s", result.Stdout)
		}
		return nil
	})
	c.Finds(found, "cp-2", "manifests", api.SeverityError, "etcd.yaml.backup")
	c.Finds(found, "cp-2", "manifests", api.SeverityError, "etcdpivot.yaml.old")
	c.Finds(found, "cp-3", "links", api.SeverityError, "cp-3 cannot reach the peer port of cp-1")
	c.Finds(found, "cp-1", "links", api.SeverityOK, "cp-3")
}
