//go:build heavy

// Package convert tests "snapshot convert" against the stock etcds that it builds.
package convert

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
