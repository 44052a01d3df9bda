package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// Edited writes the running config with a change, and returns the file.
func (c *Cluster) Edited(change func(*api.Cluster)) string {
	c.T.Helper()
	var cfg api.Cluster
	c.Must(yaml.UnmarshalStrict([]byte(c.Run("config", "get")), &cfg))
	change(&cfg)
	data, err := cfg.YAML()
	c.Must(err)
	file := filepath.Join(c.T.TempDir(), "cluster.yaml")
	c.Must(os.WriteFile(file, data, 0o600))
	return file
}

func (c *Cluster) Apply(change func(*api.Cluster), flags ...string) sandbox.Result {
	c.T.Helper()
	return c.Etcdpivot(c.Ctx, append([]string{"apply", "--config", c.Edited(change)}, flags...)...)
}

// NodesNamed makes the config's nodes those of these numbers.
func (c *Cluster) NodesNamed(numbers ...int) func(*api.Cluster) {
	return func(cfg *api.Cluster) {
		cfg.Nodes = nil
		for _, n := range numbers {
			cfg.Nodes = append(cfg.Nodes, api.Node{Name: fmt.Sprintf("cp-%d", n), Address: c.Address(10 + n)})
		}
	}
}

func (c *Cluster) Boot(numbers ...int) {
	c.T.Helper()
	for _, n := range numbers {
		h, err := c.AddHost(fmt.Sprintf("cp-%d", n), c.Address(10+n))
		c.Must(err)
		c.StartWith(h)
	}
}

func InOrder(text string, steps ...string) bool {
	for _, step := range steps {
		var found bool
		if _, text, found = strings.Cut(text, step); !found {
			return false
		}
	}
	return true
}

func (c *Cluster) HistoryHas(steps ...string) {
	c.T.Helper()
	c.Eventually(func() error {
		if history := c.Etcdpivot(c.Ctx, "status", "--history").Stdout; !InOrder(history, steps...) {
			return fmt.Errorf("the history lacks %q:\n%s", steps, history)
		}
		return nil
	})
}

// Changes runs a command as Ansible would, and checks that stdout is one object that says whether it changed anything.
func (c *Cluster) Changes(want bool, args ...string) {
	c.T.Helper()
	stdout := c.Run(append(args, "-o", "json")...)
	var result struct{ Changed *bool }
	if err := json.Unmarshal([]byte(stdout), &result); err != nil || result.Changed == nil || *result.Changed != want {
		c.T.Errorf("%q should say changed: %t, and says %s (%v)", args, want, stdout, err)
	}
}
