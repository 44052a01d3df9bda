// Package search stages accidents in a random order, and checks the data and the backups against an oracle.
package search

import (
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

func TestMain(m *testing.M) { e2e.Main(m) }
