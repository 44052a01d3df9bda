package backup

import (
	"context"
	"slices"
)

// surplus returns the snapshots that are not among the newest keep, in the order of the listing. Misdated ones are
// counted separately: they must not displace good ones, but they are the good ones if this host's clock is behind.
// Snapshots in a newer format are left to the release that can read them.
func surplus(listing []Info, keep int) (old []Info) {
	var credible, misdated int
	for _, info := range slices.Backward(listing) {
		newer := &credible
		if info.Misdated {
			newer = &misdated
		}
		if info.Format > Format {
			continue
		}
		if *newer++; *newer > keep {
			old = append(old, info)
		}
	}
	slices.Reverse(old)
	return old
}

// pruneForRoom removes the oldest snapshot to make room. The new one is not stored yet, so it never removes the newest.
func (s *saver) pruneForRoom(ctx context.Context) (removed bool, err error) {
	if s.opts.Keep <= 0 {
		return false, nil
	}
	listing, err := list(ctx, s.store, s.opts.Cluster)
	old := surplus(listing, 1)
	if err != nil || len(old) == 0 {
		return false, err
	}
	return true, s.remove(ctx, old[0])
}

// prune removes the snapshots beyond Keep, and records which of the remaining ones are misdated.
func (s *saver) prune(ctx context.Context, saved Info) error {
	listing, err := list(ctx, s.store, s.opts.Cluster)
	if err != nil && s.opts.Keep > 0 {
		return err
	}
	// The snapshot just saved counts as the newest, because this host's clock may be behind.
	listing = append(slices.DeleteFunc(listing, func(i Info) bool { return i.Name == saved.Name }), saved)
	var old []Info
	if s.opts.Keep > 0 {
		old = surplus(listing, s.opts.Keep)
	}
	for _, info := range listing {
		if slices.ContainsFunc(old, func(o Info) bool { return o.Name == info.Name }) {
			if err := s.remove(ctx, info); err != nil {
				return err
			}
		} else if info.Misdated {
			s.note(func(result *Info) { result.MisdatedOthers = append(result.MisdatedOthers, info.Location) })
		}
	}
	return nil
}

func (s *saver) remove(ctx context.Context, old Info) error {
	// An abandoned save may wake long after it was reported.
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := s.store.remove(ctx, old.Name); err != nil {
		return err
	}
	s.note(func(result *Info) { result.Pruned = append(result.Pruned, old.Location) })
	return nil
}
