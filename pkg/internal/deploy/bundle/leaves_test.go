package bundle_test

import (
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

func load(t *testing.T, files pki.Files) pki.Pair {
	t.Helper()
	pair, err := files.Load()
	must(t, err)
	return pair
}

func TestLeavesFollowTheLifetime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := hostBundle(t, "cp-1")
		for _, step := range []struct {
			name                 string
			wait, lifetime, left time.Duration
		}{
			{"a shorter lifetime", 0, 6 * time.Second, 6 * time.Second},
			{"before two thirds", 3 * time.Second, 6 * time.Second, 3 * time.Second},
			{"at two thirds", time.Second, 6 * time.Second, 6 * time.Second},
			{"a fraction that X.509 cannot hold", time.Second, 6500 * time.Millisecond, 5 * time.Second},
			{"a longer lifetime", 0, time.Hour, time.Hour},
		} {
			time.Sleep(step.wait)
			must(t, dir.EnsureLeaves(address, api.Duration(step.lifetime)))
			for _, files := range []pki.Files{dir.Host(), dir.APIServerClient()} {
				if left := time.Until(load(t, files).Cert().NotAfter); left != step.left {
					t.Errorf("%s: %s has %s left, want %s", step.name, files.Cert, left, step.left)
				}
			}
		}
	})
}

func TestInstallingABundleUndoesNoRotation(t *testing.T) {
	const day = 24 * time.Hour
	for _, tc := range []struct {
		name           string
		after          time.Duration
		generation     int
		rotated, taken bool
	}{
		{"a renewal of the same key", day, 1, false, true},
		{"a renewal of the key from before a rotation", day, 1, true, false},
		{"the same once the rotated one has expired", pki.AuthorityLifetime + day, 1, true, true},
		{"a reissued bundle", 0, 2, true, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				root, err := pki.NewRoot("prod")
				must(t, err)
				rendered, host := bundle.Dir(t.TempDir()), bundle.Dir(t.TempDir())
				first, err := rendered.Issuer().Ensure(root, pki.Issuer("prod", "cp-1", 1))
				must(t, errors.Join(err, host.InstallIssuer(rendered)))
				if tc.rotated {
					_, err = host.Issuer().Rotate(root, pki.Issuer("prod", "cp-1", 1))
				}
				must(t, errors.Join(err, host.EnsureLeaves(address, year)))
				leaf := load(t, host.Host()).Cert()

				time.Sleep(tc.after)
				offered, err := root.Issue(pki.Issuer("prod", "cp-1", tc.generation), first.Key)
				must(t, err)
				must(t, errors.Join(rendered.Issuer().Save(offered), host.InstallIssuer(rendered), host.EnsureLeaves(address, year)))
				if taken := load(t, host.APIServerClient()).Chain[1].Equal(offered.Cert()); taken != tc.taken {
					t.Errorf("the bundle's issuer is taken: %t", taken)
				}
				if fresh := !pki.SameKey(leaf, load(t, host.Host()).Cert()); fresh != (tc.rotated && tc.taken) {
					t.Errorf("the leaf has a new key: %t", fresh)
				}
			})
		})
	}
}

func TestAuthoritiesWarnAYearAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := hostBundle(t, "cp-1")
		issuer := load(t, dir.Issuer()).Cert()
		must(t, os.WriteFile(dir.CAFile(), pki.EncodeCerts(issuer), 0o600))
		b, err := bundle.Open(string(dir))
		must(t, err)
		for _, step := range []struct {
			daysLeft int
			want     []string
		}{
			{366, []string{"", "", "", ""}},
			{364, []string{"root certificate runs only until", "rotate --issuers", "", ""}},
			{-1, []string{"root certificate expired", `run "etcdpivot render" again`, "", ""}},
		} {
			time.Sleep(time.Until(issuer.NotAfter.AddDate(0, 0, -step.daysLeft)))
			must(t, dir.EnsureLeaves(address, year))
			for i, cert := range b.Certificates() {
				if got := cert.Warning(); !strings.Contains(got, step.want[i]) || step.want[i] == "" && got != "" {
					t.Errorf("%d days before its end, %s: got %q, want %q", step.daysLeft, cert.Kind, got, step.want[i])
				}
			}
		}
	})
}
