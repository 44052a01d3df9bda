package e2e

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// Run runs a command with the admin bundle, and returns its output.
func (c *Cluster) Run(args ...string) string {
	c.T.Helper()
	result := c.Etcdpivot(c.Ctx, args...)
	c.Must(result.Err())
	return result.Stdout
}

// On runs a command on a host, with that host's bundle.
func (c *Cluster) On(host string, args ...string) sandbox.Result {
	h := c.Host(host)
	return h.Run(c.Ctx, sandbox.Command{Args: c.fromDiskOf(h, append([]string{Binary}, args...)), Env: h.Env()})
}

func (c *Cluster) Expect(result sandbox.Result, code int, words ...string) {
	c.T.Helper()
	if result.ExitCode != code || !ContainsAll(result.Stdout+result.Stderr, words...) {
		c.T.Fatalf("want exit code %d and %q, got %d:\n%s%s", code, words, result.ExitCode, result.Stdout, result.Stderr)
	}
}

func (c *Cluster) Findings(result sandbox.Result) (all []api.Finding) {
	c.T.Helper()
	var report struct{ Findings []api.Finding }
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		c.T.Fatal(err, result.Err())
	}
	for _, f := range report.Findings {
		if f.Cause == "" || f.Severity != api.SeverityOK && f.Cure == "" {
			c.T.Errorf("a finding lacks its cause or cure: %+v", f)
		}
	}
	return report.Findings
}

func (c *Cluster) Finds(findings []api.Finding, host, check string, severity api.Severity, words ...string) {
	c.T.Helper()
	if !slices.ContainsFunc(findings, func(f api.Finding) bool {
		return f.Host == host && f.Check == check && (f.Severity == severity || severity == "") && ContainsAll(f.Cause, words...)
	}) {
		c.T.Errorf("no %s finding of %s on %s says %q: %+v", severity, check, host, words, findings)
	}
}

func (c *Cluster) InDir(dir, script string) {
	c.T.Helper()
	c.Must(c.Client().Run(c.Ctx, sandbox.Command{Args: []string{"sh", "-ec", script, dir}}).Err())
}

func (c *Cluster) Scribble(files ...string) {
	c.T.Helper()
	for _, file := range files {
		c.Must(os.WriteFile(file, []byte("\x00garbage"), 0o600))
	}
}

func (c *Cluster) FileWith(name string, content []byte) string {
	c.T.Helper()
	c.Must(os.WriteFile(c.Path(name), content, 0o600))
	return c.Path(name)
}

// Ctl runs stock etcdctl against one host's client port.
func (c *Cluster) Ctl(h *sandbox.Host, args ...string) sandbox.Result {
	return h.Run(c.Ctx, sandbox.Command{Args: append([]string{Etcdctl, "--command-timeout=1m", "--dial-timeout=1m"}, args...), Env: h.Env()})
}

// Shipped reads a file of the repository.
func (c *Cluster) Shipped(path string) []byte {
	c.T.Helper()
	data, err := os.ReadFile(filepath.Join(programs.Root(), path))
	c.Must(err)
	return data
}

// Follow runs the shell blocks of a section of the runbook, the recovery page or the page on leaks, each on the host that it names, in dir.
func (c *Cluster) Follow(section, dir string, env ...string) {
	c.T.Helper()
	var text string
	for _, page := range []string{"operations.md", "recovery.md", "rotation.md"} {
		manual, err := programs.Page(programs.Root(), page)
		c.Must(err)
		if _, rest, found := strings.Cut(string(manual), "\n## "+section+"\n"); found {
			text, _, _ = strings.Cut(rest, "\n## ")
		}
	}
	blocks := regexp.MustCompile("(?s)```sh\n(?:# on (\\S+)\n)?(.*?)```").FindAllStringSubmatch(text, -1)
	if len(blocks) == 0 {
		c.T.Fatalf("the runbook has no commands under %q", section)
	}
	for _, block := range blocks {
		h, script := c.Host(cmp.Or(block[1], sandbox.ClientHost)), strings.ReplaceAll(block[2], "10.0.0.", "10.77.0.")
		path := "PATH=" + filepath.Dir(Binary) + ":" + filepath.Dir(Etcdctl) + ":" + os.Getenv("PATH")
		c.Must(h.Run(c.Ctx, sandbox.Command{
			Args: []string{"bash", "-euxo", "pipefail", "-c", `cd "$0"` + "\n" + script, dir}, Env: slices.Concat(h.Env(), []string{path}, env),
		}).Err())
	}
}

func (c *Cluster) Shell(h *sandbox.Host, script string) {
	c.T.Helper()
	c.Must(h.Run(c.Ctx, sandbox.Command{Args: []string{"sh", "-ec", script, h.DataDir()}}).Err())
}
