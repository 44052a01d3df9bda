package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func (c *cluster) findings(result sandbox.Result) (all []api.Finding) {
	c.t.Helper()
	var report struct{ Findings []api.Finding }
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		c.t.Fatal(err, result.Err())
	}
	for _, f := range report.Findings {
		if f.Cause == "" || f.Severity != api.SeverityOK && f.Cure == "" {
			c.t.Errorf("a finding lacks its cause or cure: %+v", f)
		}
	}
	return report.Findings
}

func (c *cluster) finds(findings []api.Finding, host, check string, severity api.Severity, words ...string) {
	c.t.Helper()
	if !slices.ContainsFunc(findings, func(f api.Finding) bool {
		return f.Host == host && f.Check == check && (f.Severity == severity || severity == "") && containsAll(f.Cause, words...)
	}) {
		c.t.Errorf("no %s finding of %s on %s says %q: %+v", severity, check, host, words, findings)
	}
}

func TestDoctorBeforeAndAfterTheInstall(t *testing.T) {
	c := start(t, sandbox.Options{HoldAt: api.StageScaleUp, Configure: foundOnNode})
	h := c.Host("cp-2")
	local := func() sandbox.Result { return c.on(h.Name, "doctor", "-o", "json", "--data-dir", h.DataDir()) }
	c.expect(local(), 0)
	found := c.findings(local())
	for _, check := range []string{"address", "ports", "links", "clock", "certificates", "data", "api", "version"} {
		c.finds(found, h.Name, check, api.SeverityOK)
	}
	// These two depend on the machine.
	c.finds(found, h.Name, "fsync", "", "99th percentile")
	c.finds(found, h.Name, "space", "", "free")

	squatter, err := h.Spawn(sandbox.Command{Name: "squatter", Args: []string{binary, "gateway", "--assets", h.Assets(), "--listen", "10.77.0.12:2380"}})
	c.must(err)
	c.logSays("squatter", "listens")
	c.finds(c.findings(local()), h.Name, "ports", api.SeverityError, "peer port 10.77.0.12:2380")
	c.must(c.Resume(c.ctx))
	c.says("cp-2 is blocked", "the peer port 10.77.0.12:2380 is in use")
	c.must(squatter.Kill())
	c.healthy()
	c.expect(c.Etcdpivot(c.ctx, "doctor"), 0, "Errors: 0")

	pod, err := os.ReadFile(filepath.Join(h.Assets(), "manifests", "etcdpivot.yaml"))
	c.must(err)
	manifests := c.Config().Paths.Manifests
	c.must(errors.Join(
		os.MkdirAll(manifests, 0o755),
		os.WriteFile(filepath.Join(manifests, "etcdpivot.yaml.old"), pod, 0o600),
		os.WriteFile(filepath.Join(manifests, "etcd.yaml.backup"), []byte("{apiVersion: v1, kind: Pod, metadata: {name: etcd}}"), 0o600),
		c.Host("cp-3").BlockOutbound(2380),
		c.published().core.RESTClient().Delete().AbsPath("/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/rolebindings/etcdpivot:host-etcd").Do(c.ctx).Error(),
	))
	c.eventually(func() error {
		result := c.Etcdpivot(c.ctx, "doctor", "-o", "json")
		if found = c.findings(result); result.ExitCode != 1 || !strings.Contains(result.Stdout, "may not get services") {
			return fmt.Errorf("the lost rights are not found: %s", result.Stdout)
		}
		return nil
	})
	c.finds(found, "cp-2", "manifests", api.SeverityError, "etcd.yaml.backup")
	c.finds(found, "cp-2", "manifests", api.SeverityError, "etcdpivot.yaml.old")
	c.finds(found, "cp-3", "links", api.SeverityError, "cp-3 cannot reach the peer port of cp-1")
	c.finds(found, "cp-1", "links", api.SeverityOK, "cp-3")
}
