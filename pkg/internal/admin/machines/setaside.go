package machines

import (
	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/host"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// SetAside permits this host's agent to move away the data with that label. It moves nothing itself.
// It returns the data directory, and whether that holds any data.
func SetAside(t admin.Target, dataDir, label string) (path string, hasData bool, err error) {
	var id api.ID
	if err := id.UnmarshalText([]byte(label)); err != nil {
		return "", false, fail.Invalid.Wrap(err)
	}
	b, err := bundle.OpenHost(t.Assets)
	if err != nil {
		return "", false, err
	}
	switch dir := admin.DataDirOf(b, dataDir).Inspect(); {
	case dir.State == host.Empty:
		return dir.Path, false, nil
	case dir.State == host.Unusable:
		return "", false, fail.Unsafe.Errorf("nothing was changed: %s", dir.Problem)
	case dir.Label() != id:
		return "", false, fail.Unsafe.Errorf("%s holds the data labelled %s, not %q; nothing was changed. Check that this is the host that you mean", dir.Path, dir.Label(), label)
	default:
		return dir.Path, true, b.SetAsideFile().Write(id)
	}
}
