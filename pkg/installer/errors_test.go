package installer

import (
	"errors"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// These two failures take a running cluster to bring about, so the tests of the public calls do not reach them.
func TestAClustersRefusalsKeepTheirMessageAndGainAKind(t *testing.T) {
	for internal, want := range map[error]error{admin.ErrRolledBack: ErrRolledBack, fail.Denied.Errorf("revoked"): ErrRefused} {
		if got := classify(t.Context(), internal); !errors.Is(got, want) || got.Error() != internal.Error() {
			t.Errorf("%q became %q, and should be %q", internal, got, want)
		}
	}
}
