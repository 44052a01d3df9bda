//go:build heavy

// Package alerts makes every alert fire and clear in a real Prometheus.
package alerts

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
