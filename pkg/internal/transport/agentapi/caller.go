package agentapi

import (
	"context"

	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
)

type callerKey struct{}

// WithCaller returns the context for a call from that authenticated identity.
func WithCaller(ctx context.Context, id pki.Identity) context.Context {
	return context.WithValue(ctx, callerKey{}, id)
}

// CallerOf returns who made the call that an agent is answering.
func CallerOf(ctx context.Context) pki.Identity {
	id, _ := ctx.Value(callerKey{}).(pki.Identity)
	return id
}
