//go:build heavy

// Package stock runs the same fault under the same load against stock etcd and against etcdpivot, and compares what fails.
package stock

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
