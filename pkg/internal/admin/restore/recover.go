package restore

import (
	"context"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// RecoverOptions say how a lost quorum is regained.
type RecoverOptions struct {
	ReplaceOptions
	// Compared is shown how far each survivor's log goes, even if the recovery is then refused.
	Compared func([]state.Position)
	// IgnoreBackups accepts the loss of the writes that only the backups hold.
	IgnoreBackups bool
}

// Recover starts a new cluster from the most advanced survivor's log, and returns its ID. A dry run returns 0.
func Recover(ctx context.Context, c *admin.Cluster, opts RecoverOptions) (api.ID, error) {
	p, err := planRecovery(ctx, c.Agents, opts.Hosts)
	warnOfUnnamedNodes(c, p)
	if opts.Compared(p.Positions); err != nil {
		return 0, err
	}
	if !opts.IgnoreBackups {
		if err := checkNoNewerBackup(ctx, c, p); err != nil {
			return 0, err
		}
	}
	if approved, err := opts.approve(p); !approved {
		return 0, err
	}
	return replace(ctx, c, &p)
}

// Lossless reports whether a recovery has compared every voter's log, and so loses no write.
func (p RestorePlan) Lossless() bool {
	return len(p.hosts.Lost) == 0 && !slices.ContainsFunc(p.Positions, func(at state.Position) bool { return at.Problem != "" })
}
