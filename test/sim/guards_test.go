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
	inOrder        = "a chore waits for what it needs"
	converges      = "the cluster converges"
)

// guards lists what is taken out in turn. Where a rule and Risk both check a thing, both go at once.
var guards = []guard{
	without("majority answers", noLostChange, never("plan/quorum.go", `if t := o.voterCount(); «t.spare() < 0» {`)),
	without("the config outlives a change of voters", noLostChange, never("plan/quorum.go", `«voters-lacking < Majority(voters)» {`)),
	without("promote only the caught up", quorumKept, never("plan/quorum.go", "case «!s.Healthy»:\n\t\treturn errors.New")),
	without("promote into a majority", quorumKept, never("plan/quorum.go", "case «after.spare() < 0»:\n\t\treturn fmt.Errorf(\"promoting")),
	without("no two voters", quorumKept, never("plan/quorum.go", `«after.voters == 2» &&`)),
	without("remove leaves a majority", quorumKept, never("plan/quorum.go", "case «after.spare() < 0»:\n\t\treturn fmt.Errorf(\"removing")),
	without("add before removing", asAsked, never("plan/retire.go", `if «!o.nodesServing()» {`)),
	without("remove keeps the margin", quorumKept,
		never("plan/retire.go", `if «!o.nodesServing()» {`), never("plan/quorum.go", `«after.spare() < before.spare()» &&`)),
	without("leadership goes first", noLostRequest, never("plan/retire.go", `case «s.ID == o.Leader»:`)),
	without("look again after the drain", oneAtATime, always("plan/quorum.go", `case «!s.Healthy» && s.ID != o.Leader:`)),
	without("drain before removing", noLostRequest,
		never("plan/retire.go", `«s.Report.DrainedFor < drainMargin»`), never("plan/quorum.go", `«s.Report.DrainedFor < drainMargin»`)),
	without("one disruption at a time", oneAtATime, never("plan/quorum.go", `if «other.ID != target.ID» &&`)),
	without("the others are healthy", oneAtATime, never("plan/quorum.go", `(«!other.Healthy» || !other.Serving()`)),
	without("the others serve", oneAtATime, never("plan/quorum.go", `«!other.Serving()»`)),
	without("healthy takes a proof", quorumKept, always("plan/observation.go", `s.Healthy = «r.Member.Fresh»`)),
	without("the successor serves", noLostRequest, always("plan/observation.go", `s.ID != after && «s.Healthy && s.Serving()»`)),

	without("unlist before draining", noLostRequest, never("plan/retire.go", `case «o.mayBeListed(s)»:`)),
	without("the bootstrap member waits for proof", noLostRequest, never("plan/publish.go", `return «s.Name == api.BootstrapName» ||`)),
	without("a rival voids the proof", noLostRequest, always("plan/publish.go", `|| «!contested» &&`)),
	without("hold for the release", asAsked, always("plan/retire.go", `return «!o.State.AwaitsRelease()» &&`)),
	without("hold a dead bootstrap member", asAsked, always("plan/repair.go", `case «!o.State.AwaitsRelease()» &&`)),

	without("keep a wanted voter that is down", asAsked, never("plan/repair.go", `case «wanted», s.Host.Name`)),
	without("remove a member without data", converges, never("plan/repair.go", `case «o.in(s.Host, state.NoData)» &&`)),
	without("remove an unwanted learner", converges, never("plan/repair.go", `case «s.Learner && !wanted»:`)),
	without("withdraw a stalled learner", converges, never("plan/repair.go", `«s.Host.Stalled > o.stallLimit()»`)),
	without("remove a dead node", converges, never("plan/repair.go", `case «s.Name != api.BootstrapName»:`), never("plan/repair.go", `(«o.nodesServing()» ||`), never("plan/repair.go", `«len(o.joiners()) > 0»`)),
	without("remove a dead bootstrap member", converges, never("plan/repair.go", `«o.nodesServing()» ||`)),
	without("make way for a joiner", converges, never("plan/repair.go", `|| «len(o.joiners()) > 0»`)),
	without("join only as a new learner", noLostWrite, always("plan/grow.go", `return «!s.started» &&`)),
	without("never join twice as one member", converges, always("plan/grow.go", `«s.Host.Report.MemberID != s.ID»`)),
	without("follow a moved member", converges, never("plan/repair.go", `«s.Host.Address != s.Address»`)),

	without("never publish none", soundEndpoints, always("plan/publish.go", `«len(want.Serving) > 0»`)),
	without("publish only who serves", soundEndpoints, always("plan/publish.go", `if «s.Serving()» &&`)),
	without("one publisher", converges, never("plan/publish.go", `if «able» && h.Name != name`)),
	without("a removed node stops publishing", converges, never("plan/record.go", `if o.ours(h) && «h.Report.Publisher.Assigned != nil» {`)),
	without("complete only without the bootstrap member", asAsked, always("plan/record.go", `!d.Installed && «!member»`)),
	without("complete only once published", converges, always("plan/record.go", `&& «!o.publicationPending()» {`)),
	without("revoke no member", quorumKept, always("plan/record.go", `return «!member»`)),
	without("share the config", converges, never("plan/record.go", `«o.State.Newer(h.Report.InForce())»`)),

	without("a chore's member is drained", noLostRequest, always("plan/maintenance.go", "case «o.alone(s)»:\n\t\treturn []Step"), always("plan/quorum.go", `risk != nil || «o.alone(s)» {`)),
	without("no chore beside an unhealthy learner", oneAtATime, never("plan/quorum.go", `(other.busy() || «!other.Healthy»)`)),
	without("no chore beside another", oneAtATime, never("plan/quorum.go", `(«other.busy()» ||`), never("plan/quorum.go", `|| «other.busy()») {`)),
	without("two voters spare none", quorumKept, never("plan/maintenance.go", `«o.voterCount().spare() < 1»`)),
	without("a pause takes consent", quorumKept, never("plan/quorum.go", `case «!o.State.MayPause»:`)),
	without("no chore under a snapshot", inOrder, never("plan/quorum.go", `case «other.streams()» &&`)),
	without("the host has the config first", inOrder, never("plan/maintenance.go", `if «o.State.Newer(s.Host.Report.InForce())» {`)),
	without("compact behind the watchers", noLostRequest, always("plan/compact.go", `if «o.alarmed(state.NoSpace)» {`)),
	without("compact under NOSPACE", converges, always("plan/compact.go", `case «cfg.Mode == api.CompactionOff»:`)),
	without("disarm only with room", inOrder, always("plan/alarm.go", `case «!s.Report.Fills(s.Report.Size, roomBelow)»:`)),
	without("defragment live data once", converges, always("plan/defrag.go", `«!m.Store.Defrag.DoneUnderAlarm»`)),
	without("defragment again after a deletion", converges, never("plan/defrag.go", `«m.Fills(free, worthUnderAlarm)»`)),
	without("serve a request once", converges, always("plan/defrag.go", `«m.Store.Defrag.Served != asked.Serial»`)),
	without("the cure does not wait for a leaver", converges, always("plan/maintenance.go", `leaving && «!full»`)),
	without("a snapshot before a rollout", inOrder, never("plan/rollout.go", `case «o.rolloutAwaitsBackup()»:`)),
	without("prove a pod first", inOrder, never("plan/rollout.go", `case «!pod.Proven»:`)),
	without("roll a bad image back", converges, never("plan/rollout.go", `why := o.podFailure(h); «why != ""»`)),

	without("refuse a stale apply", noLostChange, never("plan/change.go", `«cfg.ResourceVersion != 0» &&`)),
	without("never stamp twice", noLostChange, condition{"plan/change.go", `«max(o.State.Version, o.LastSentVersion)»`, "o.State.Version"}),
	without("a later term wins", noLostChange, condition{"state/cluster.go", `«cmp.Compare(d.Term, than.Term)»`, "0"}),
	without("refuse an earlier term", fenced, never("state/fence.go", `«step.Term < f.Term»`)),
	without("follow no other cluster", oneCluster, always("state/cluster.go", `«i.Lineage == other.Lineage && i.Generation < other.Generation»`)),

	without("found only without a record", oneCluster, always("plan/host/decide.go", `&& «!f.State.Cluster.Known() && !f.Record.Cluster.Known()»`)),
	without("an unserved founding binds no host", converges, never("state/records.go", `return «r.FoundingToken != ""» ||`)),
	without("keep what may be the last copy", dataKept, never("plan/host/decide.go", "case «f.Quorum == nil»:\n\t\treturn verdict(Wait, \"the data in")),
}
