// Package prometheus runs a real Prometheus in a sandbox, with the config and the rules in manifests/monitoring.
package prometheus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/prometheus/common/model"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
	"github.com/etcdpivot/etcdpivot/test/internal/programs"
)

// address is on the loopback of the sandbox's client host.
const address = "127.0.0.1:9090"

// Server lasts as long as its sandbox.
type Server struct{ client http.Client }

var findProgram = sync.OnceValues(func() (string, error) {
	find := exec.Command(filepath.Join(programs.Root(), "hack", "tool.sh"), "prometheus")
	find.Stderr = os.Stderr
	path, err := find.Output()
	if err != nil {
		return "", fmt.Errorf("finding prometheus: %w", err)
	}
	return strings.TrimSpace(string(path)), nil
})

var targetList = regexp.MustCompile(`targets: \["[\d.]+(:\d+)".*\]`)

// Start runs Prometheus on the client host. It changes only the times in the shipped files, and the addresses, which
// become those of the sandbox's nodes. The server answers a moment later.
func Start(s *sandbox.Sandbox, scale Scale) (*Server, error) {
	program, err := findProgram()
	if err != nil {
		return nil, err
	}
	var targets []string
	for _, h := range s.Nodes() {
		targets = append(targets, `"`+h.Address().String()+`${1}"`)
	}
	shipped, dir := filepath.Join(programs.Root(), "manifests", "monitoring"), s.Path("prometheus")
	for _, name := range []string{"prometheus.yaml", "alerts.yaml"} {
		data, err := os.ReadFile(filepath.Join(shipped, name))
		text := targetList.ReplaceAllString(scale.Apply(string(data)), "targets: ["+strings.Join(targets, ", ")+"]")
		if err := errors.Join(err, os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)); err != nil {
			return nil, err
		}
	}
	_, err = s.Client().Spawn(sandbox.Command{Name: "prometheus", Args: []string{
		program, "--config.file", filepath.Join(dir, "prometheus.yaml"), "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", address,
	}})
	return &Server{http.Client{Transport: &http.Transport{DialContext: s.Client().Dial, DisableKeepAlives: true}}}, err
}

// Query evaluates an expression at the present time.
func (s *Server) Query(ctx context.Context, expr string) (model.Vector, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/api/v1/query?query="+url.QueryEscape(expr), nil)
	if err != nil {
		return nil, err
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var reply struct {
		Error string
		Data  struct{ Result model.Vector }
	}
	if err := json.NewDecoder(resp.Body).Decode(&reply); err != nil {
		return nil, fmt.Errorf("%s: %s: %w", expr, resp.Status, err)
	}
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", expr, reply.Error)
	}
	return reply.Data.Result, nil
}
