package cluster

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// Env returns the variables that point stock etcdctl at the cluster, each as NAME=VALUE.
func Env(ctx context.Context, c *admin.Cluster) ([]string, error) {
	endpoints, err := endpoints(ctx, c)
	if err != nil {
		return nil, err
	}
	env, creds := []string{"ETCDCTL_ENDPOINTS=" + strings.Join(endpoints, ",")}, c.Bundle.ClientCredentials()
	for _, v := range []struct{ name, file string }{{"CACERT", creds.RootsFile()}, {"CERT", creds.Own.Cert}, {"KEY", creds.Own.Key}} {
		// The shell may change its directory later.
		path, err := filepath.Abs(v.file)
		if err != nil {
			return nil, err
		}
		env = append(env, "ETCDCTL_"+v.name+"="+path)
	}
	return env, nil
}

// endpoints are the voters. If no agent answers they are the config's nodes, because etcdctl is wanted most in an outage.
func endpoints(ctx context.Context, c *admin.Cluster) (urls []string, _ error) {
	cfg := c.Bundle.Config()
	status, err := c.Status(ctx)
	if fail.Refusal(err) {
		return nil, err
	}
	for _, m := range status.Members {
		if m.Role == api.RoleVoter {
			urls = append(urls, api.URL(m.Address, cfg.Ports.Client))
		}
	}
	if len(urls) > 0 {
		return urls, nil
	}
	for _, n := range cfg.Nodes {
		if n.Address.IsValid() {
			urls = append(urls, api.URL(n.Address, cfg.Ports.Client))
		}
	}
	if len(urls) == 0 {
		return nil, cmp.Or(err, fail.Failed.Errorf("the cluster has no members yet, and the config has no addresses; run this again once it has been founded"))
	}
	c.Report.Warn("no host names the members, so the endpoints are those in the bundle's config")
	return urls, nil
}
