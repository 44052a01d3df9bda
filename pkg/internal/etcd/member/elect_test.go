package member

import (
	"io"
	"log"
	"testing"
	"testing/synctest"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
)

// The follower's clock never ticks, so whatever it does is due to the local messages.
func TestLocalMessagesMakeRaftAskForAndGrantPreVotes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		storage := raft.NewMemoryStorage()
		check(t, storage.ApplySnapshot(&raftpb.Snapshot{Metadata: &raftpb.SnapshotMetadata{Index: new(uint64(1)), Term: new(uint64(1)), ConfState: &raftpb.ConfState{Voters: []uint64{1, 2, 3}}}}))
		follower := raft.RestartNode(&raft.Config{
			ID: 2, ElectionTick: 10, HeartbeatTick: 1, Storage: storage, MaxInflightMsgs: 1, PreVote: true, CheckQuorum: true,
			Logger: &raft.DefaultLogger{Logger: log.New(io.Discard, "", 0)},
		})
		defer follower.Stop()
		from := func(id, term uint64, kind raftpb.MessageType) *raftpb.Message {
			return &raftpb.Message{Type: kind.Enum(), From: &id, To: new(uint64(2)), Term: &term, LogTerm: new(uint64(1)), Index: new(uint64(1))}
		}
		for _, step := range []struct {
			message *raftpb.Message
			sends   string
		}{
			{from(1, 1, raftpb.MsgHeartbeat), "MsgHeartbeatResp"},
			{from(3, 2, raftpb.MsgPreVote), ""},
			{localMessage(raftpb.MsgForgetLeader, 2), ""},
			{from(3, 2, raftpb.MsgPreVote), "MsgPreVoteResp"},
			{localMessage(raftpb.MsgHup, 2), "MsgPreVoteMsgPreVote"},
		} {
			check(t, follower.Step(t.Context(), step.message))
			synctest.Wait()
			var sent string
			select {
			case ready := <-follower.Ready():
				for _, m := range ready.Messages {
					if !m.GetReject() {
						sent += m.GetType().String()
					}
				}
				follower.Advance()
			default:
			}
			if sent != step.sends || follower.Status().GetTerm() != 1 {
				t.Fatalf("after %s it sends %q in term %d, want %q in term 1", step.message.GetType(), sent, follower.Status().GetTerm(), step.sends)
			}
		}
	})
}
