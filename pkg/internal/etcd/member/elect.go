package member

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/wake"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state/timing"
)

// followLeader acts on each change of the leader, and on the end of its process.
func (m *member) followLeader(ctx context.Context) {
	// Keep the channel until it fires. Otherwise a change could be missed, and leave writes held.
	changed := m.etcd.LeaderChangedNotify()
	go m.checkpointEarly(ctx, changed)
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
			changed = m.etcd.LeaderChangedNotify()
			go m.checkpointEarly(ctx, changed)
			// In this order, the writes that were held are not taken for the old leader's.
			m.settler.LeaderChanged(ctx)
			m.clients.Hold.Release()
		case from := <-m.peer.unlinked:
			if from == api.ID(m.etcd.Lead()) {
				go m.replaceLeader(ctx, from)
			}
		}
	}
}

// replaceLeader does at once what raft would do after the election timeout, if the leader's process seems to have ended.
//
// A refused connection proves nothing, so this member only forgets the leader and asks for pre-votes. A member that still has
// the leader ignores the request, and one with a longer log rejects it. So there is an election only when a majority has lost
// the leader, and only a most advanced follower can start it.
func (m *member) replaceLeader(ctx context.Context, leader api.ID) {
	profile, self := timing.Of(m.settings.Timing), api.ID(m.etcd.MemberID())
	ctx, cancel := context.WithTimeout(ctx, profile.Election)
	defer cancel()
	voters := slices.DeleteFunc(m.members(), func(v state.Member) bool { return v.Learner })
	lost := slices.IndexFunc(voters, func(v state.Member) bool { return v.ID == leader })
	if lost < 0 || !refuses(ctx, netip.AddrPortFrom(voters[lost].Address, m.host.Ports.Peer), profile.Heartbeat) {
		return
	}
	klog.InfoS("The leader's peer port refuses connections; asking for an election", "leader", voters[lost].Name)
	voters = slices.Delete(voters, lost, lost+1)
	vacant := func() bool { return slices.Contains([]api.ID{0, leader}, api.ID(m.etcd.Lead())) }
	// The voters take turns in the order of their IDs, because two at once would split the vote.
	for round := 0; len(voters) > 0 && vacant(); round++ {
		_ = m.etcd.Process(ctx, localMessage(raftpb.MsgForgetLeader, self))
		// The others need a moment to forget the leader too.
		if !wake.Sleep(ctx, profile.Heartbeat/5) {
			return
		}
		if voters[round%len(voters)].ID == self && vacant() {
			_ = m.etcd.Process(ctx, localMessage(raftpb.MsgHup, self))
		}
		wake.Sleep(ctx, profile.Heartbeat)
	}
}

// localMessage stands in for raft's ForgetLeader, Campaign and Propose, which etcd does not export. raft takes MsgHup only from a local sender.
func localMessage(kind raftpb.MessageType, self api.ID) *raftpb.Message {
	return &raftpb.Message{Type: kind.Enum(), From: new(raft.LocalAppendThread), To: new(uint64(self))}
}

// refuses tries for a while, because a process that is ending closes its sockets one after another.
func refuses(ctx context.Context, at netip.AddrPort, limit time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return wake.Until(ctx, limit/20, func() error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", at.String())
		switch {
		case errors.Is(err, syscall.ECONNREFUSED):
			return nil
		case err != nil:
			return err
		}
		_ = conn.Close()
		return errors.New("the port accepts connections")
	}) == nil
}
