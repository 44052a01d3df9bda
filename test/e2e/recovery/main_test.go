// Package recovery tests snapshots, restores, recoveries and the runbook.
package recovery

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
