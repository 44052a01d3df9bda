package e2e

import (
	"encoding/json"
	"fmt"
	"path/filepath"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func WithReplicas(cfg *api.Cluster) { cfg.Replicas = len(cfg.Nodes) }

func OnlyReplicas(cfg *api.Cluster) { cfg.Replicas, cfg.Nodes = len(cfg.Nodes), nil }

// Token returns the file and the ID of a new one.
func (c *Cluster) Token(flags ...string) (file, id string) {
	c.T.Helper()
	file = filepath.Join(c.T.TempDir(), "token")
	var created struct{ ID string }
	c.Must(json.Unmarshal([]byte(c.Run(append([]string{"token", "create", "--out", file, "-o", "json"}, flags...)...)), &created))
	return file, created.ID
}

// Machine returns the new host m-NUMBER.
func (c *Cluster) Machine(number int) *sandbox.Host {
	c.T.Helper()
	h, err := c.AddHost(fmt.Sprint("m-", number), c.Address(20+number))
	c.Must(err)
	return h
}

func (c *Cluster) Join(h *sandbox.Host, token string, flags ...string) sandbox.Result {
	return c.JoinWith(nil, h, token, flags...)
}

func (c *Cluster) JoinWith(env []string, h *sandbox.Host, token string, flags ...string) sandbox.Result {
	return h.Run(c.Ctx, sandbox.Command{Args: append([]string{Binary, "join", "--token", token, "--name", h.Name, "--out", h.Assets()}, flags...), Env: env})
}
