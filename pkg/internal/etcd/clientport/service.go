// Package clientport serves etcd's client API. It decides what each call may do, holds writes, and drains the clients.
package clientport

import (
	"context"
	"log"
	"net/netip"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/etcdserver"
	"google.golang.org/grpc"

	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/admission"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/process"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/ranges"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/settle"
	"github.com/etcdpivot/etcdpivot/pkg/internal/pki"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/memory"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// Member is what the client port asks of the member that it serves.
type Member interface {
	Policy() *process.Policy
	// Check refuses a certificate that has been revoked.
	Check(pki.Identity) error
	// Disowned reports whether the member's data is known not to be the cluster's.
	Disowned() bool
	// Vouch refuses if the member's data must not become the source of a backup.
	Vouch(context.Context) error
	// Revision does not wait for a defragmentation, as etcd's own would.
	Revision() int64

	// Probe answers a gateway.
	Probe(ctx context.Context, seen wake.Epoch) (state.ProbeReply, error)
	// NoteMove records that a gateway has taken its clients off a member.
	NoteMove(context.Context, state.Move) error
	// Relay has the leader's planner carry out a call, or else passes it to etcd.
	Relay(ctx context.Context, req any, toEtcd grpc.UnaryHandler) (any, error)
	// HashKV answers that call without stalling the others.
	HashKV(context.Context, *pb.HashKVRequest) (*pb.HashKVResponse, error)
}

// Config is fixed for as long as etcd runs.
type Config struct {
	Member   Member
	Etcd     *etcdserver.EtcdServer
	Settler  *settle.Settler
	Host     process.Host
	Settings state.Settings
	// LeasesReusedUntil is when kube-apiserver stops using the leases of the cluster that a restore has replaced.
	LeasesReusedUntil time.Time
	// ErrorLog receives net/http's messages about broken connections.
	ErrorLog *log.Logger
}

// Service has what must outlast a drain. The member opens a new Port from it after each.
type Service struct {
	Hold      Hold
	Snapshots Snapshots

	cfg       Config
	admission *admission.Controller
	ranges    *ranges.Reader
	metrics   metrics
	gateways  gateways
	sightings *sightings
	served    served
	// usedCredentials watches those that are retiring. nodeAPIServer means that a node's kube-apiserver has connected.
	usedCredentials pki.Usage
	nodeAPIServer   atomic.Bool
	// relisted signals that the watches from the addresses in relists must end.
	relists  atomic.Pointer[[]netip.Addr]
	relisted wake.Signal
	// relaying counts the calls that the leader's agent is carrying out for clients.
	relaying atomic.Int32
}

// New returns a service whose port is not open yet.
func New(cfg Config) *Service {
	return &Service{
		cfg: cfg, admission: admission.New(memory.Budget), ranges: ranges.New(cfg.Etcd), metrics: registerMetrics(),
		sightings: newSightings(cfg.Host.Sightings),
	}
}

// Run keeps the record of the consumers on disk, until ctx ends.
func (s *Service) Run(ctx context.Context) { s.sightings.keepSaved(ctx) }

// Queue describes the large calls that wait for their turn, or returns nil if none does.
func (s *Service) Queue() *state.Queue { return s.admission.Queue() }

// Report fills in what is known of the clients. The port is nil while it is closed.
func (s *Service) Report(r *state.MemberReport, port *Port) {
	r.Store.Streams, r.Gateways, r.NodeAPIServer = int(s.Snapshots.open.Load()), s.gateways.recent(), s.nodeAPIServer.Load()
	r.Uses = s.usedCredentials.Report(s.cfg.Member.Policy().Retiring, func(c state.Credential) string {
		return s.holderOf(c, port.peers())
	})
	r.Queue = s.Queue()
	if port != nil {
		r.OpenFor, r.Clients, r.Notes = time.Since(port.opened), port.CountClients(), port.unbound
	}
}
