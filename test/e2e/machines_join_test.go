package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

func withReplicas(cfg *api.Cluster) { cfg.Replicas = len(cfg.Nodes) }

func onlyReplicas(cfg *api.Cluster) { cfg.Replicas, cfg.Nodes = len(cfg.Nodes), nil }

// token returns the file and the ID of a new one.
func (c *cluster) token(flags ...string) (file, id string) {
	c.t.Helper()
	file = filepath.Join(c.t.TempDir(), "token")
	var created struct{ ID string }
	c.must(json.Unmarshal([]byte(c.run(append([]string{"token", "create", "--out", file, "-o", "json"}, flags...)...)), &created))
	return file, created.ID
}

// machine returns the new host m-NUMBER.
func (c *cluster) machine(number int) *sandbox.Host {
	c.t.Helper()
	h, err := c.AddHost(fmt.Sprint("m-", number), c.Address(20+number))
	c.must(err)
	return h
}

func (c *cluster) join(h *sandbox.Host, token string, flags ...string) sandbox.Result {
	return c.joinWith(nil, h, token, flags...)
}

func (c *cluster) joinWith(env []string, h *sandbox.Host, token string, flags ...string) sandbox.Result {
	return h.Run(c.ctx, sandbox.Command{Args: append([]string{binary, "join", "--token", token, "--name", h.Name, "--out", h.Assets()}, flags...), Env: env})
}

func (c *cluster) hasNoBundle(h *sandbox.Host) {
	c.t.Helper()
	if left, err := os.ReadDir(h.Assets()); err == nil {
		c.t.Errorf("%s is left with %v", h.Name, left)
	}
}

func TestMachinesRaceForThePlacesOfANewCluster(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: onlyReplicas})
	token, id := c.token("--uses", "9")
	results, machines := make([]sandbox.Result, 6), make([]*sandbox.Host, 6)
	var joining sync.WaitGroup
	for i := range machines {
		machines[i] = c.machine(i)
		joining.Go(func() { results[i] = c.join(machines[i], token) })
	}
	c.must(c.Resume(c.ctx))
	joining.Wait()
	c.seed()
	var members []string
	var nodes []*sandbox.Host
	for i, h := range machines {
		switch result := results[i]; {
		case result.ExitCode != 0:
			c.expect(result, 3, "there is no place")
			c.hasNoBundle(h)
			continue
		case strings.Contains(result.Stdout, "waits as a learner"):
			members = append(members, h.Name+" (learner)")
		default:
			members, nodes = append(members, h.Name), append(nodes, h)
		}
		c.must(h.Start())
	}
	equal(t, "the nodes and the members", []int{len(nodes), len(members)}, []int{3, 4})
	c.healthy()
	c.exits(api.BootstrapName, 0)
	c.until("the standby runs", func(s api.Status) bool {
		return len(s.Members) == 4 && !slices.ContainsFunc(s.Members, func(m api.MemberStatus) bool { return m.SizeBytes == 0 })
	})
	c.hasMembers(members...)
	c.holdsSeed(nodes...)
	c.expect(c.on(nodes[0].Name, "token", "list"), 0, id, "4 of 9")

	// The admin bundle has never heard of the nodes, and the file that it was rendered from names none.
	rendered := filepath.Join(t.TempDir(), "cluster.yaml")
	text, err := c.Config().YAML()
	c.must(errors.Join(err, os.WriteFile(rendered, text, 0o600)))
	equal(t, "what apply does", c.run("apply", "--config", rendered, "--join", nodes[0].Address().String()), "The config is at version 4.\n")
	c.run("certs", "rotate", "--issuers")
	c.stop(nodes[0])
	c.must(nodes[0].Start())
	c.healthy()
	c.hasMembers(members...)
}

func TestJoinsThatAreRefusedOrKilled(t *testing.T) {
	c := installed(t)
	c.expect(c.Etcdpivot(c.ctx, "token", "create", "--out", c.Path("token")), 3, "has no replicas")
	c.expect(c.on("cp-2", "leave"), 3, "has no replicas")
	if config := c.run("config", "get"); strings.Contains(config, "replicas") {
		t.Errorf("replicas is filled in:\n%s", config)
	}
	c.expect(c.apply(withReplicas), 0)
	c.expect(c.on("cp-1", "token", "create", "--out", c.Path("token")), 3, "admin bundle")
	expired, _ := c.token("--ttl", "1s")
	token, _ := c.token("--uses", "1")
	revoked, id := c.token()
	c.expect(c.on("cp-1", "token", "revoke", id), 3, "admin bundle")
	c.expect(c.Etcdpivot(c.ctx, "token", "revoke", "typo"), 2, "no token")
	c.run("token", "revoke", id)

	foreign := filepath.Join(t.TempDir(), "token")
	c.run("render", "--config", filepath.Join(c.Admin(), "cluster.yaml"), "--out", c.Path("other"))
	c.run("token", "create", "--assets", c.Path("other", "admin"), "--out", foreign)
	c.eventually(func() error {
		if list := c.run("token", "list"); !strings.Contains(list, "Expired") {
			return errors.New(list)
		}
		return nil
	})
	h := c.machine(1)
	c.expect(c.join(h, expired), 3, "expired")
	c.expect(c.join(h, revoked), 3, "revoked")
	c.expect(c.join(h, foreign), 3, "not for the cluster")
	c.expect(c.join(h, token, "--name", "CP-2"), 3, "the name cp-2 is taken")
	c.expect(c.join(h, token, "--name", "a b"), 2, "cannot name a node")
	c.expect(c.join(c.Host("cp-2"), token, "--name", "twin", "--out", h.Assets()), 3, "is the address of cp-2")
	c.expect(c.join(h, token, "--out", c.Admin()), 3, "exists already")
	c.expect(c.join(h, filepath.Join(c.Admin(), "cluster.yaml")), 2, "is not a token")
	c.hasNoBundle(h)

	points := []string{"join-drawn", "join-enrolled", "join-issuer"}
	k := c.crashing(points...)
	for range points {
		c.expect(c.joinWith([]string{"ETCDPIVOT_CRASH_DIR=" + k.dir}, h, token), killed)
	}
	c.expect(c.join(h, token), 0, "waits as a learner")
	c.expect(c.join(h, token, "--name", "other"), 3, "has joined as m-1")
	c.expect(c.join(c.machine(2), token), 3, "used up (1 of 1)")
	c.must(h.Start())
	c.until("the standby runs", func(s api.Status) bool { return member(s, h.Name).SizeBytes > 0 })
	c.expect(c.Etcdpivot(c.ctx, "status", "--check"), 0, "m-1: it waits for a node to leave")
}

func TestCloudInitAcceptsTheUserData(t *testing.T) {
	c := start(t, sandbox.Options{NoKube: true, HoldAt: api.StageStartBootstrap, Configure: with(onlyReplicas, func(cfg *api.Cluster) {
		cfg.Paths.Binary = "/opt/my $HOME/100%: {{x}} #/etcdpivot"
	})})
	file, _ := c.token("--format", "cloud-init")
	validate := sandbox.Command{Args: []string{"cloud-init", "schema", "--config-file", file}}
	c.expect(c.Client().Run(c.ctx, validate), 0, "Valid")
	data, err := os.ReadFile(file)
	c.must(err)
	if len(data) >= 16_000 || !strings.Contains(string(data), `ExecStart="/opt/my $HOME/100%%: {{x}} #/etcdpivot" join`) {
		t.Errorf("it has %d bytes:\n%s", len(data), data)
	}
	c.must(os.WriteFile(file, []byte(strings.Replace(string(data), "permissions", "mode", 1)), 0o600))
	c.expect(c.Client().Run(c.ctx, validate), 1, "mode")
}
