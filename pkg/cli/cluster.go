package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
)

// clusterCommand gives cmd the flag --join, and runs it with the cluster of its bundle.
func clusterCommand(cmd *cobra.Command, run func(*cobra.Command, *bundle.Bundle, *remote.Cluster) error) *cobra.Command {
	var join joinFlag
	join.addTo(cmd)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		b, err := openOrBorrow(cmd, join)
		if err != nil {
			return err
		}
		if err := checkAdminBundle(cmd.ErrOrStderr(), b); err != nil {
			return err
		}
		cluster, err := remote.New(b, join)
		if err != nil {
			return err
		}
		defer cluster.Client.Close()
		return run(cmd, b, cluster)
	}
	return cmd
}

// openOrBorrow takes the config from the hosts if the bundle's own is damaged, which must not stand in the way of a recovery.
func openOrBorrow(cmd *cobra.Command, join []string) (*bundle.Bundle, error) {
	b, damage := bundle.Open(assets(cmd))
	if damage == nil {
		return b, nil
	}
	b, err := bundle.Salvage(assets(cmd))
	if err != nil {
		return nil, damage
	}
	cluster, err := remote.New(b, join)
	if err != nil {
		return nil, damage
	}
	defer cluster.Client.Close()
	o, err := cluster.Observe(cmd.Context())
	if err != nil {
		fmt.Fprintf(cmd.ErrOrStderr(), "The bundle's config is damaged, and the hosts' own cannot stand in: %v.\n", err)
		return nil, damage
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "Warning: the hosts' config stands in for the bundle's: %v\n", damage)
	b.State = o.State
	return b, nil
}
