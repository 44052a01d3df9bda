package certs

import (
	"context"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/agentapi"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

// refusalPause outlasts the connections that were made with the refused certificate.
const refusalPause = time.Minute

// Replaced returns that part of the host's report. It reads no file, since the disk may hang.
func (m *Manager) Replaced() []state.Retirement {
	d := m.Store.State()
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.replaced), d.Knows)
}

// readReplaced adds the bootstrap host's own bundle, because that host will be gone when its consumers have to be considered.
func (m *Manager) readReplaced(d state.ClusterState) []state.Retirement {
	replaced := m.Store.Bundle.Replaced(d)
	if m.Store.Name() != api.BootstrapName {
		return replaced
	}
	if own, _ := m.Store.Bundle.IssuerRetirement(); len(own.Consumers) > 0 {
		replaced = append(replaced, state.Retirement{Credential: state.Credential{Kind: state.CredentialBundle, Host: own.Host}, Consumers: own.Consumers})
	}
	return replaced
}

func (m *Manager) retire(ctx context.Context, replaced []state.Retirement) error {
	if agentapi.CallerOf(ctx).Role != pki.RoleAdmin {
		return fail.Denied.Errorf("retiring a credential takes the admin bundle; point --assets at it")
	}
	if err := m.Store.Bundle.NoteReplaced(replaced...); err != nil {
		return err
	}
	defer m.Changed()
	return m.ensureLeaves(m.Store.Record().Address)
}

// ReplaceRefusedLeaves gives a host new keys whose own have been revoked, as when it was reinstalled from its bundle after a rotation.
func (m *Manager) ReplaceRefusedLeaves() {
	m.mu.Lock()
	due := time.Since(m.refusedAt) > refusalPause
	if due {
		m.refusedAt = time.Now()
	}
	m.mu.Unlock()
	if !due {
		return
	}
	if err := m.rotateLeaves(context.Background(), rpc.None{}); err != nil {
		klog.ErrorS(err, "Cannot replace the leaf certificates that the cluster has revoked")
	}
}
