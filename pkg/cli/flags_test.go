package cli

import (
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin/remote"
)

func TestATimeoutReplacesAWorkflowsUsualPatience(t *testing.T) {
	const usual, year = time.Second, 365 * 24 * time.Hour
	for _, c := range []struct {
		args        []string
		least, most time.Duration
	}{
		{[]string{}, usual, usual},
		{[]string{"--timeout", "1h"}, time.Minute, time.Hour},
		{[]string{"--timeout", "0"}, year, 200 * year},
	} {
		var got time.Duration
		cmd := command(&cobra.Command{}, func(cmd *cobra.Command, _ []string) error {
			got = remote.TimeLeft(cmd.Context(), usual)
			return nil
		}, new(timeoutFlag))
		cmd.SetArgs(c.args)
		if err := cmd.Execute(); err != nil || got < c.least || got > c.most {
			t.Errorf("with %q a workflow waits for %s (%v)", c.args, got, err)
		}
	}
}
