package clientport

import (
	"cmp"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
)

// handling is what the client port does with a call.
type handling int

const (
	// refused is the zero value, so that a call that is missing from the table is refused.
	refused handling = iota
	// passed is forwarded to etcd unchanged.
	passed
	// held makes a raft proposal, so it waits during a leadership transfer.
	held
	// longLived is a stream that a drain ends. Its client then resumes on another member.
	longLived
	// snapshotting keeps the database from being defragmented, and is cut off if it stalls.
	snapshotting
	// planned is carried out by the leader's planner, with its quorum check, hold and drain.
	planned
)

// decision is the handling of one call, and for a refusal the reason.
type decision struct {
	handling
	why string
}

// calls lists the handling of every call of etcd's client API. No call may stop the cluster or bypass a safeguard.
var calls = map[string]decision{
	pb.KV_Range_FullMethodName:       {handling: passed},
	pb.KV_RangeStream_FullMethodName: {handling: passed},
	pb.KV_Put_FullMethodName:         {handling: held},
	pb.KV_DeleteRange_FullMethodName: {handling: held},
	pb.KV_Txn_FullMethodName:         {handling: held},
	pb.KV_Compact_FullMethodName:     {handling: held},

	pb.Watch_Watch_FullMethodName: {handling: longLived},

	pb.Lease_LeaseGrant_FullMethodName:      {handling: held},
	pb.Lease_LeaseRevoke_FullMethodName:     {handling: held},
	pb.Lease_LeaseKeepAlive_FullMethodName:  {handling: longLived},
	pb.Lease_LeaseTimeToLive_FullMethodName: {handling: passed},
	pb.Lease_LeaseLeases_FullMethodName:     {handling: passed},

	pb.Cluster_MemberList_FullMethodName:    {handling: passed},
	pb.Cluster_MemberRemove_FullMethodName:  {handling: planned},
	pb.Cluster_MemberAdd_FullMethodName:     {refused, `a new member is a learner first, since a voter that never starts can cost the quorum; add a node with "etcdpivot apply"`},
	pb.Cluster_MemberPromote_FullMethodName: {refused, `it promotes each learner itself, once that is safe; "etcdpivot status" says what it waits for`},
	pb.Cluster_MemberUpdate_FullMethodName:  {refused, `a wrong address cuts the member off; change a node's address with "etcdpivot apply"`},

	pb.Maintenance_Status_FullMethodName:     {handling: passed},
	pb.Maintenance_Hash_FullMethodName:       {handling: passed},
	pb.Maintenance_HashKV_FullMethodName:     {handling: passed},
	pb.Maintenance_Snapshot_FullMethodName:   {handling: snapshotting},
	pb.Maintenance_Defragment_FullMethodName: {handling: planned},
	pb.Maintenance_MoveLeader_FullMethodName: {handling: planned},
	pb.Maintenance_Alarm_FullMethodName:      {refused, "an alarm stops all writes, so only etcd itself raises one"},
	pb.Maintenance_Downgrade_FullMethodName:  {refused, `a downgrade would keep new members from joining; to go to an older stock etcd, use "etcdpivot eject --etcd-version"`},

	pb.Auth_AuthEnable_FullMethodName: {refused, "it checks client certificates itself, and etcd's own authentication would lock every member and kube-apiserver out"},
	// Users and roles have no effect while authentication is off.
	pb.Auth_AuthDisable_FullMethodName:          {handling: held},
	pb.Auth_AuthStatus_FullMethodName:           {handling: held},
	pb.Auth_Authenticate_FullMethodName:         {handling: held},
	pb.Auth_UserAdd_FullMethodName:              {handling: held},
	pb.Auth_UserGet_FullMethodName:              {handling: held},
	pb.Auth_UserList_FullMethodName:             {handling: held},
	pb.Auth_UserDelete_FullMethodName:           {handling: held},
	pb.Auth_UserChangePassword_FullMethodName:   {handling: held},
	pb.Auth_UserGrantRole_FullMethodName:        {handling: held},
	pb.Auth_UserRevokeRole_FullMethodName:       {handling: held},
	pb.Auth_RoleAdd_FullMethodName:              {handling: held},
	pb.Auth_RoleGet_FullMethodName:              {handling: held},
	pb.Auth_RoleList_FullMethodName:             {handling: held},
	pb.Auth_RoleDelete_FullMethodName:           {handling: held},
	pb.Auth_RoleGrantPermission_FullMethodName:  {handling: held},
	pb.Auth_RoleRevokePermission_FullMethodName: {handling: held},

	healthpb.Health_Check_FullMethodName: {handling: passed},
	healthpb.Health_List_FullMethodName:  {handling: passed},
	healthpb.Health_Watch_FullMethodName: {handling: longLived},
}

// harmless reports whether req is a variant of a refused call that is allowed anyway.
func harmless(req any) bool {
	switch req := req.(type) {
	case *pb.MemberAddRequest:
		// The planner removes a learner that is not in the config.
		return req.IsLearner
	case *pb.AlarmRequest:
		return req.Action != pb.AlarmRequest_ACTIVATE
	case *pb.DowngradeRequest:
		return req.Action != pb.DowngradeRequest_ENABLE
	}
	return false
}

// isAdministrative reports whether the call changes more than keys and leases, and so belongs in the audit trail.
func isAdministrative(method string, req any) bool {
	switch req := req.(type) {
	case *pb.AlarmRequest:
		return req.Action != pb.AlarmRequest_GET
	case *pb.CompactionRequest:
		return true
	}
	return calls[method].handling == planned || calls[method].handling == refused || strings.HasPrefix(method, "/etcdserverpb.Auth/")
}

// Refusal returns an error with a code that etcd's client does not retry.
func Refusal(why string) error {
	return status.Error(codes.FailedPrecondition, "etcdpivot refuses this call: "+cmp.Or(why, "it does not know the call to be safe"))
}

// leftToEtcd reports whether a call that is otherwise planned or refused goes straight to etcd. No planner may be running
// during a migration, and an ejection needs the downgrade.
func (s *Service) leftToEtcd(req any, d decision) bool {
	if _, downgrade := req.(*pb.DowngradeRequest); downgrade || d.handling == planned {
		migration := s.cfg.Member.Policy().Migration
		return migration != nil && (!downgrade || migration.Eject)
	}
	return false
}
