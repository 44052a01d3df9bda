package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/sandbox"
)

// get fetches a path from a host's plain HTTP port.
func (c *Cluster) get(h *sandbox.Host, path string) (status int, body string, err error) {
	client := http.Client{Transport: &http.Transport{DialContext: h.Dial, DisableKeepAlives: true}}
	req, _ := http.NewRequestWithContext(c.Ctx, http.MethodGet, "http://127.0.0.1:2381"+path, nil)
	resp, err := client.Do(req)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(data), err
}

func (c *Cluster) Answers(h *sandbox.Host, path string, want int, words ...string) {
	c.T.Helper()
	c.Eventually(func() error {
		if status, body, err := c.get(h, path); status != want || !ContainsAll(body, words...) {
			return fmt.Errorf("%s of %s: want %d and %q, got %d: %s (%w)", path, h.Name, want, words, status, body, err)
		}
		return nil
	})
}

// Metric sums the host's samples whose name and labels start with prefix.
func (c *Cluster) Metric(h *sandbox.Host, prefix string) (sum float64) {
	c.T.Helper()
	_, text, err := c.get(h, "/metrics")
	c.Must(err)
	found := false
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, prefix) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			c.Must(err)
			sum, found = sum+value, true
		}
	}
	if !found {
		c.T.Fatalf("%s has no metric %s", h.Name, prefix)
	}
	return sum
}
