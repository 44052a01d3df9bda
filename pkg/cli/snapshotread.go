package cli

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/deploy/bundle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
)

// readFlags are those of the commands that read a snapshot.
type readFlags struct {
	identities    []string
	skipHashCheck bool
}

func (f *readFlags) addTo(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.identities, "identity", nil, "a `file` with age private keys, for an encrypted snapshot (repeatable)")
	cmd.Flags().BoolVar(&f.skipHashCheck, "skip-hash-check", false, "accept a sound database without a matching SHA-256, such as a copy of member/snap/db")
}

// open leaves an etcd on this machine its room, if keepRoom is set.
func (f *readFlags) open(cmd *cobra.Command, location string, keepRoom bool) (*backup.Snapshot, error) {
	bar := progress.NewBar(cmd.ErrOrStderr(), "Verifying")
	opts := backup.OpenOptions{IdentityFiles: f.identities, SkipHashCheck: f.skipHashCheck, Stdin: cmd.InOrStdin(), Progress: bar.Set, S3: bundle.S3Of(assets(cmd))}
	if keepRoom {
		opts.Neighbours, opts.Quota = localNeighbours(cmd)
	}
	s, err := backup.Open(cmd.Context(), location, opts)
	if bar.Close(); err != nil {
		return nil, err
	}
	switch s.HashProblem {
	case backup.HashMissing:
		fmt.Fprintln(cmd.ErrOrStderr(), "Warning: the snapshot has no SHA-256. Its pages and records are sound, but a changed byte within a value cannot be seen.")
	case backup.HashMismatch:
		fmt.Fprintln(cmd.ErrOrStderr(), "Warning: the snapshot does not match its SHA-256. Its pages and records are sound, but some value is probably damaged.")
	}
	return s, nil
}

// describeMending says what a restore changes so that the cluster can serve.
func describeMending(w io.Writer, snapshot backup.Contents) {
	if snapshot.AuthEnabled {
		fmt.Fprintln(w, "It has etcd's authentication enabled. A restore turns that off, since etcdpivot admits clients by their certificates.")
	}
	if snapshot.Downgrading {
		fmt.Fprintln(w, "It was taken during a downgrade of etcd. A restore cancels that.")
	}
	if snapshot.Alarmed {
		fmt.Fprintln(w, "It was taken under an alarm. A restore clears that.")
	}
}
