package pki

import (
	"sync"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Usage watches a port for the credentials that are retiring. It is safe for concurrent use.
type Usage struct {
	mu sync.Mutex
	// usedAt is when each was last used, or first watched.
	usedAt map[state.Credential]time.Time
}

// Note counts a connection or a call as a use, and reports whether it depends on one of the credentials.
func (u *Usage) Note(retiring []state.Retirement, peer *Peer) (depends bool) {
	for _, r := range retiring {
		if r.Covers(peer.Identity.Leaf) {
			u.Touch(r.Credential)
			depends = true
		}
	}
	return depends
}

// Touch counts a use of the credential.
func (u *Usage) Touch(c state.Credential) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.usedAt == nil {
		u.usedAt = map[state.Credential]time.Time{}
	}
	u.usedAt[c] = time.Now()
}

// Report describes each credential. Holder, if given, says what depends on one now.
func (u *Usage) Report(retiring []state.Retirement, holder func(state.Credential) string) (uses []state.Use) {
	for _, r := range retiring {
		use := state.Use{Credential: r.Credential}
		if holder != nil {
			use.Holder = holder(r.Credential)
		}
		u.mu.Lock()
		usedAt, watched := u.usedAt[r.Credential]
		u.mu.Unlock()
		if watched {
			use.Idle = time.Since(usedAt)
		} else {
			u.Touch(r.Credential)
		}
		uses = append(uses, use)
	}
	return uses
}
