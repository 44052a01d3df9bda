package sim

// The invariants, as the simulator names them.
const (
	soundEndpoints = "the Endpoints list voters, and never none"
	noLostWrite    = "no lost write"
	noLostChange   = "no lost change of the config"
	quorumKept     = "no quorum put at risk"
	oneAtATime     = "one disruption at a time"
	noLostRequest  = "no planned step costs a request"
	asAsked        = "the membership changes only as asked"
	oneCluster     = "one cluster"
	fenced         = "a deposed leader is not obeyed"
	dataKept       = "no data in use is set aside"
	rightData      = "the majority's data wins"
	inOrder        = "a maintenance task waits for what it needs"
	wayBack        = "a trial keeps its way back"
	stockLetIn     = "no stock member is shut out"
	stockLeftAlone = "no step beside a stock member"
	tokenTerms     = "a token keeps its terms"
	converges      = "the cluster converges"
)

// guards lists what is taken out in turn. In the source, the comment /* guard: NAME */ stands before
// each operand that belongs to a guard. Where a rule and Risk both check a thing, both go at once.
var guards = []guard{
	without("majority answers", noLostChange, never("majority-answers")),
	without("the config outlives a change of voters", noLostChange, never("state-majority")),
	without("promote only the caught up", quorumKept, never("promote-healthy")),
	without("promote into a majority", quorumKept, never("promote-majority")),
	without("no two voters", quorumKept, never("not-two-voters")),
	without("remove leaves a majority", quorumKept, never("remove-majority")),
	without("add before removing", asAsked, never("add-first")),
	without("remove keeps the margin", quorumKept, never("add-first"), never("remove-margin")),
	without("leadership goes first", noLostRequest, never("leader-moves")),
	without("look again after the drain", oneAtATime, always("stop-unhealthy")),
	without("drain before removing", noLostRequest, never("drain-planned"), never("drain-checked")),
	without("one disruption at a time", oneAtATime, never("other-voters")),
	without("the others are healthy", oneAtATime, always("other-healthy")),
	without("the others serve", oneAtATime, always("other-serving")),
	without("healthy takes a proof", quorumKept, always("proven-fresh")),
	without("the successor serves", noLostRequest, always("successor-serves")),

	without("unlist before draining", noLostRequest, never("unlist-first")),
	without("the bootstrap member waits for proof", noLostRequest, never("bootstrap-listed")),
	without("another publisher voids the proof", noLostRequest, always("other-publisher")),
	without("hold for the release", asAsked, always("hand-over-held")),
	without("hold a dead bootstrap member", asAsked, always("dead-bootstrap-held")),

	without("keep a wanted voter that is down", asAsked, never("wanted-voter")),
	without("remove a member without data", converges, never("no-data")),
	without("remove an unwanted learner", converges, never("unwanted-learner")),
	without("withdraw a stalled learner", converges, never("stalled-learner")),
	without("remove a dead node", converges, never("dead-node"), never("nodes-serve"), never("joiner-waits")),
	without("remove a dead bootstrap member", converges, never("nodes-serve")),
	without("make way for a joiner", converges, never("joiner-waits")),
	without("join only as a new learner", noLostWrite, always("new-learner")),
	without("never join twice as one member", converges, always("new-member-id")),
	without("follow a moved member", converges, never("moved")),

	without("never publish none", soundEndpoints, always("not-empty")),
	without("publish only who serves", soundEndpoints, always("serves")),
	without("one publisher", converges, never("one-publisher")),
	without("a removed node stops publishing", converges, never("stop-publishing")),
	without("complete only without the bootstrap member", asAsked, always("bootstrap-gone")),
	without("complete only once published", converges, always("published")),
	without("revoke no member", quorumKept, always("still-member")),
	without("share the config", converges, never("outdated-host")),

	without("a member in maintenance is drained", noLostRequest, always("step-aside"), always("drained-for-task")),
	without("no maintenance beside an unhealthy learner", oneAtATime, never("learner-healthy")),
	without("no maintenance beside another", oneAtATime, never("learner-busy"), always("voter-busy")),
	without("two voters spare none", quorumKept, never("spare-voter")),
	without("a pause takes consent", quorumKept, never("consent")),
	without("no maintenance under a snapshot", inOrder, never("snapshot-running")),
	without("the host has the config first", inOrder, never("host-has-config")),
	without("compact behind the watchers", noLostRequest, always("watchers-first")),
	without("compact under NOSPACE", converges, always("compaction-off")),
	without("disarm only with room", inOrder, always("room")),
	without("defragment live data once", converges, always("defragment-once")),
	without("defragment again after a deletion", converges, never("worth-again")),
	without("serve a request once", converges, always("request-once")),
	without("the cure does not wait for a leaver", converges, always("cure-first")),
	without("a snapshot before a rollout", inOrder, never("snapshot-first")),
	without("prove a pod first", inOrder, never("pod-proven")),
	without("roll a bad image back", converges, never("pod-failed")),

	without("refuse a stale apply", noLostChange, never("stale-apply")),
	without("never reuse a version", noLostChange, zero("sent-version")),
	without("a later term wins", noLostChange, zero("term-order")),
	without("refuse an earlier term", fenced, never("earlier-term")),
	without("follow no other cluster", oneCluster, always("other-cluster")),

	without("found only without a record", oneCluster, always("no-record")),
	without("an unserved founding binds no host", converges, never("unserved-founding")),
	without("keep what may be the last copy", dataKept, never("last-copy")),

	without("a restore waits for its fence", oneCluster, never("fence")),
	without("fence every host while the voters change", oneCluster, never("changing-voters")),
	without("distrust a member list that was changing", oneCluster, always("stale-members")),
	without("a replaced member is not reported", oneCluster, never("superseded-member")),
	without("replaced data stays until the new cluster serves", dataKept, never("keep-replaced-data")),
	without("a leader follows the restore that it sees", converges, never("leader-sees-restore")),

	mixed(without("an adoption waits for the last trial", wayBack, never("trial-passed"))),
	mixed(without("an adoption waits for every member", stockLetIn, never("all-adopted"))),
	mixed(without("one swap at a time", oneAtATime, never("swap-turn"))),
	mixed(without("no swap beside a member that is down", quorumKept, never("swap-others"))),
	mixed(without("no swap of a member that only votes", quorumKept, always("swap-silent-voter"))),
	mixed(without("confirm the ejection first", stockLetIn, never("swap-confirm"))),
	mixed(without("a migration suspends the other rules", stockLeftAlone, never("migration-rules"))),
	mixed(without("a migrating host starts without a record", converges, never("migrating-host"))),
	mixed(without("a migrating host keeps damaged data", dataKept, never("migrated-before"))),

	byToken(without("a token is counted", tokenTerms, never("token-counted"))),
	byToken(without("a token expires", tokenTerms, never("token-expired"))),
	byToken(without("a token can be revoked", tokenTerms, never("token-revoked"))),
	byToken(without("a name is given once", asAsked, never("name-taken"))),
	byToken(without("one machine beyond replicas", asAsked, never("one-standby"))),
	byToken(without("the standby waits for a vacancy", asAsked, always("vacancy"))),
	byToken(without("an install waits for every place", asAsked, always("all-joined"))),
	byToken(without("apply keeps who joined by token", asAsked, never("keep-joined"))),
	byToken(without("leave keeps a majority of replicas", quorumKept, never("leave-majority"))),
	byToken(without("one cordon at a time", oneAtATime, never("one-cordon"))),
	byToken(without("no cordon beside a voter that is down", oneAtATime, never("cordon-others"))),
	byToken(without("no cordon of one of two voters", quorumKept, never("cordon-quorum"))),
	byToken(without("a cordon waits for the drain", noLostRequest, never("cordon-drained"))),
	byToken(without("a cordon waits for another leader", noLostRequest, never("cordon-leader"))),
	byToken(without("upkeep respects a cordon", oneAtATime, never("respect-cordon"))),
	byToken(without("a restore starts on no cordoned host", quorumKept, never("rescue-cordon"))),
	byToken(without("a cordoned host does not raise the quorum", quorumKept, never("promote-cordoned"))),

	damaged(without("wait for a silent host", oneCluster, never("await-silent"))),
	damaged(without("heed a claim", converges, never("claim"))),
	damaged(without("yield only to a real cluster", oneCluster, always("yield-to-real"))),
	damaged(without("a second voter ends the yielding", oneCluster, never("second-voter"))),
	damaged(without("erase only beside a quorum", dataKept, never("erase-quorum"))),
	damaged(without("a majority of all voters decides", rightData, always("majority-of-all"))),
	damaged(without("compare twice", rightData, always("compared-twice"))),
	damaged(without("a dispute stops every change", rightData, always("dispute"))),
	damaged(without("recover from no outvoted member", rightData, never("recover-sound"))),
	damaged(without("replace a host's member once", asAsked, never("damaged-twice"))),
	damaged(without("replace nothing during a rollout", inOrder, never("replace-in-rollout"))),
}
