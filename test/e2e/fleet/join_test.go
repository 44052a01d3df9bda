package fleet

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func hasNoBundle(c *e2e.Cluster, h *sandbox.Host) {
	c.T.Helper()
	if left, err := os.ReadDir(h.Assets()); err == nil {
		c.T.Errorf("%s is left with %v", h.Name, left)
	}
}

func TestMachinesRaceForThePlacesOfANewCluster(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: e2e.OnlyReplicas})
	token, id := c.Token("--uses", "9")
	results, machines := make([]sandbox.Result, 6), make([]*sandbox.Host, 6)
	var joining sync.WaitGroup
	for i := range machines {
		machines[i] = c.Machine(i)
		joining.Go(func() { results[i] = c.Join(machines[i], token) })
	}
	c.Must(c.Resume(c.Ctx))
	joining.Wait()
	c.Seed()
	var members []string
	var nodes []*sandbox.Host
	for i, h := range machines {
		switch result := results[i]; {
		case result.ExitCode != 0:
			c.Expect(result, 3, "there is no place")
			hasNoBundle(c, h)
			continue
		case strings.Contains(result.Stdout, "waits as a learner"):
			members = append(members, h.Name+" (learner)")
		default:
			members, nodes = append(members, h.Name), append(nodes, h)
		}
		c.Must(h.Start())
	}
	e2e.Equal(t, "the nodes and the members", []int{len(nodes), len(members)}, []int{3, 4})
	c.Healthy()
	c.Exits(api.BootstrapName, 0)
	c.Until("the standby runs", func(s api.Status) bool {
		return len(s.Members) == 4 && !slices.ContainsFunc(s.Members, func(m api.MemberStatus) bool { return m.SizeBytes == 0 })
	})
	c.HasMembers(members...)
	c.HoldsSeed(nodes...)
	c.Expect(c.On(nodes[0].Name, "token", "list"), 0, id, "4 of 9")

	// The admin bundle has never heard of the nodes, and the file that it was rendered from names none.
	rendered := filepath.Join(t.TempDir(), "cluster.yaml")
	text, err := c.Config().YAML()
	c.Must(errors.Join(err, os.WriteFile(rendered, text, 0o600)))
	e2e.Equal(t, "what apply does", c.Run("apply", "--config", rendered, "--join", nodes[0].Address().String()), "The config is at version 4.\n")
	c.Run("certs", "rotate", "--issuers")
	c.Stop(nodes[0])
	c.Must(nodes[0].Start())
	c.Healthy()
	c.HasMembers(members...)
}

func TestJoinsThatAreRefusedOrKilled(t *testing.T) {
	c := e2e.Installed(t)
	c.Expect(c.Etcdpivot(c.Ctx, "token", "create", "--out", c.Path("token")), 3, "has no replicas")
	c.Expect(c.On("cp-2", "leave"), 3, "has no replicas")
	if config := c.Run("config", "get"); strings.Contains(config, "replicas") {
		t.Errorf("replicas is filled in:\n%s", config)
	}
	c.Expect(c.Apply(e2e.WithReplicas), 0)
	c.Expect(c.On("cp-1", "token", "create", "--out", c.Path("token")), 3, "admin bundle")
	expired, _ := c.Token("--ttl", "1s")
	token, _ := c.Token("--uses", "1")
	revoked, id := c.Token()
	c.Expect(c.On("cp-1", "token", "revoke", id), 3, "admin bundle")
	c.Expect(c.Etcdpivot(c.Ctx, "token", "revoke", "typo"), 2, "no token")
	c.Run("token", "revoke", id)

	foreign := filepath.Join(t.TempDir(), "token")
	c.Run("render", "--config", filepath.Join(c.Admin(), "cluster.yaml"), "--out", c.Path("other"))
	c.Run("token", "create", "--assets", c.Path("other", "admin"), "--out", foreign)
	c.Eventually(func() error {
		if list := c.Run("token", "list"); !strings.Contains(list, "Expired") {
			return errors.New(list)
		}
		return nil
	})
	h := c.Machine(1)
	c.Expect(c.Join(h, expired), 3, "expired")
	c.Expect(c.Join(h, revoked), 3, "revoked")
	c.Expect(c.Join(h, foreign), 3, "not for the cluster")
	c.Expect(c.Join(h, token, "--name", "CP-2"), 3, "the name cp-2 is taken")
	c.Expect(c.Join(h, token, "--name", "a b"), 2, "cannot name a node")
	c.Expect(c.Join(c.Host("cp-2"), token, "--name", "twin", "--out", h.Assets()), 3, "is the address of cp-2")
	c.Expect(c.Join(h, token, "--out", c.Admin()), 3, "exists already")
	c.Expect(c.Join(h, filepath.Join(c.Admin(), "cluster.yaml")), 2, "is not a token")
	hasNoBundle(c, h)

	points := []string{"join-drawn", "join-enrolled", "join-issuer"}
	k := c.Crashing(points...)
	for range points {
		c.Expect(c.JoinWith([]string{"ETCDPIVOT_CRASH_DIR=" + k.Dir}, h, token), e2e.Killed)
	}
	c.Expect(c.Join(h, token), 0, "waits as a learner")
	c.Expect(c.Join(h, token, "--name", "other"), 3, "has joined as m-1")
	c.Expect(c.Join(c.Machine(2), token), 3, "used up (1 of 1)")
	c.Must(h.Start())
	c.Until("the standby runs", func(s api.Status) bool { return e2e.Member(s, h.Name).SizeBytes > 0 })
	c.Expect(c.Etcdpivot(c.Ctx, "status", "--check"), 0, "m-1: it waits for a node to leave")
}

func TestCloudInitAcceptsTheUserData(t *testing.T) {
	c := e2e.Start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: e2e.With(e2e.OnlyReplicas, func(cfg *api.Cluster) {
		cfg.Paths.Binary = "/opt/my $HOME/100%: {{x}} #/etcdpivot"
	})})
	file, _ := c.Token("--format", "cloud-init")
	validate := sandbox.Command{Args: []string{"cloud-init", "schema", "--config-file", file}}
	c.Expect(c.Client().Run(c.Ctx, validate), 0, "Valid")
	data, err := os.ReadFile(file)
	c.Must(err)
	if len(data) >= 16_000 || !strings.Contains(string(data), `ExecStart="/opt/my $HOME/100%%: {{x}} #/etcdpivot" join`) {
		t.Errorf("it has %d bytes:\n%s", len(data), data)
	}
	c.Must(os.WriteFile(file, []byte(strings.Replace(string(data), "permissions", "mode", 1)), 0o600))
	c.Expect(c.Client().Run(c.Ctx, validate), 1, "mode")
}
