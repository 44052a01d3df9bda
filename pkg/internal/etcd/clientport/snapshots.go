package clientport

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/changes"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/etcd/admission"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
)

// snapshotStall is how long a client may leave a snapshot unread. A snapshot keeps a read transaction open, which
// blocks defragmentation and the reuse of free pages.
const snapshotStall = 2 * time.Minute

// Snapshots tracks the snapshots that clients are reading from this member.
type Snapshots struct {
	open atomic.Int32
	// Cut ends them all, and every scan.
	Cut wake.Signal
}

// serve runs send in a goroutine, because a sender whose client does not read is unblocked only when the call returns.
// The stream ends well only if the data is vouched for, which happens beside the transfer.
func (s *Snapshots) serve(stream grpc.ServerStream, vouch func(context.Context) error, send func(grpc.ServerStream) error) error {
	s.open.Add(1)
	defer s.open.Add(-1)
	cut, stalled, sent := s.Cut.Since(s.Cut.Epoch()), time.NewTimer(snapshotStall), make(chan error, 1)
	defer stalled.Stop()
	verdict := make(chan error, 1)
	go func() { verdict <- vouch(stream.Context()) }()
	go func() {
		err := send(pacedStream{stream, stalled})
		stalled.Stop()
		if err == nil {
			if refusal := <-verdict; refusal != nil {
				err = status.Error(codes.FailedPrecondition, refusal.Error())
			}
		}
		sent <- err
	}()
	select {
	case err := <-sent:
		return err
	case <-cut:
		return status.Error(codes.Aborted, "the snapshot was cut off, because the member is being defragmented")
	case <-stalled.C:
		return status.Errorf(codes.Aborted, "the snapshot was cut off, because it was not read for %s", snapshotStall)
	}
}

type pacedStream struct {
	grpc.ServerStream
	stalled *time.Timer
}

func (s pacedStream) SendMsg(message any) error {
	s.stalled.Reset(snapshotStall)
	return s.ServerStream.SendMsg(message)
}

// transferStream has a snapshot take turns with the others.
type transferStream struct {
	grpc.ServerStream
	transfer *admission.Transfer
}

func (s transferStream) SendMsg(message any) error {
	if err := s.transfer.Await(s.Context(), len(message.(*pb.SnapshotResponse).Blob)); err != nil {
		return err
	}
	return s.ServerStream.SendMsg(message)
}

// label stamps the database for the snapshot that the stream is about to carry, and tells its client.
func (s *Service) label(stream grpc.ServerStream) error {
	origin := s.cfg.Member.Policy().Origin
	if origin.ID != api.ID(s.cfg.Etcd.Cluster().ID()) {
		return status.Error(codes.FailedPrecondition, "the member's cluster has been replaced")
	}
	label := backup.Label{Origin: dbfile.Stamp(s.cfg.Etcd.Backend(), origin, api.ID(s.cfg.Etcd.MemberID())), Tip: changes.TipAt(s.cfg.Etcd, 0)}
	text, err := json.Marshal(label)
	if err != nil {
		return err
	}
	return stream.SetHeader(metadata.Pairs(backup.LabelHeader, string(text)))
}
