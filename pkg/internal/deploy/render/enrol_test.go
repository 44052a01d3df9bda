package render

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// reissue follows a cluster that has revoked the first bundles of cp-1 and, for good, of the bootstrap host.
func reissue(t *testing.T, admin bundle.Dir) []bundle.Dir {
	t.Helper()
	b, err := bundle.Open(string(admin))
	if err != nil {
		t.Fatal(err)
	}
	enroller, err := NewEnroller(b, b.Config())
	if err != nil {
		t.Fatal(err)
	}
	d := b.State.WithEnrolment(state.Enrolment{Name: "cp-1", IssuerGeneration: 2}).WithEnrolment(state.Enrolment{Name: api.BootstrapName, IssuerGeneration: 2, Gone: true})
	written, err := enroller.WriteNewBundles(d)
	if err != nil {
		t.Fatal(err)
	}
	return written
}

func TestAnAdminBundleOnItsOwnHoldsTheNewBundles(t *testing.T) {
	moved := bundle.Dir(filepath.Join(t.TempDir(), "etcdpivot"))
	if err := os.Rename(string(rendered(t, oneNode).Admin()), string(moved)); err != nil {
		t.Fatal(err)
	}
	if got := reissue(t, moved); !slices.Equal(got, []bundle.Dir{bundle.Dir(moved.Path("hosts", "cp-1"))}) {
		t.Errorf("it wrote %q", got)
	}
}

func TestARerunFollowsWhatWasRevoked(t *testing.T) {
	out := rendered(t, oneNode)
	reissue(t, out.Admin())
	if err := errors.Join(os.RemoveAll(string(out.Host("cp-1"))), os.RemoveAll(string(out.Host(api.BootstrapName)))); err != nil {
		t.Fatal(err)
	}
	rerendered(t, out, oneNode)
	if issuer, err := pki.ReadCert(out.Host("cp-1").Issuer().Cert); err != nil || pki.IssuerGeneration(issuer) != 2 {
		t.Errorf("cp-1 got a bundle that is revoked already (%v)", err)
	}
	if exists(string(out.Host(api.BootstrapName))) {
		t.Error("a host that is gone got a new bundle")
	}
	if out.Overridden(*parse(t, oneNode)) || !out.Overridden(*parse(t, oneNode+"storage: {quota: 1Gi}")) {
		t.Error("only a config that differs from the cluster's is overridden")
	}
}
