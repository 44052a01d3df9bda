package plan_test

import (
	"cmp"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/problem"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// The cluster of every story is a, in term 5, with its config at version 1. cp-N is at 10.0.0.1N.
const term = 5

var clusters = map[string]state.Identity{
	"none":       {},
	"a":          {Lineage: 0xa, ID: 0xa},
	"a-restored": {Lineage: 0xa, Generation: 1, ID: 0xa1},
	"b":          {Lineage: 0xb, ID: 0xb},
	"b-restored": {Lineage: 0xb, Generation: 1, ID: 0xb1},
}

var newRoot = []byte("the new root")

func idOf(host string) api.ID {
	if host == api.BootstrapName {
		return 5
	}
	return api.ID(10 + host[len(host)-1] - '0')
}

func addressOf(host string, subnet byte) netip.Addr {
	return netip.AddrFrom4([4]byte{10, 0, subnet, byte(idOf(host))})
}

func nodes(names ...string) (list []api.Node) {
	for _, name := range names {
		list = append(list, api.Node{Name: name, Address: addressOf(name, 0)})
	}
	return list
}

func defaultState() state.ClusterState {
	cfg := api.Cluster{APIVersion: api.APIVersion, Kind: api.Kind, Name: "prod", Nodes: nodes("cp-1", "cp-2", "cp-3")}
	cfg.Bootstrap.Address, cfg.Publish.Enabled = addressOf(api.BootstrapName, 0), new(false)
	cfg.Default()
	return state.ClusterState{Cluster: clusters["a"], Term: term, Version: 7, Level: state.CurrentLevel}.WithConfig(cfg)
}

// clauses splits "a b; c" into [a b] and [c].
func clauses(text string) (list [][]string) {
	for clause := range strings.SplitSeq(text, ";") {
		list = append(list, strings.Fields(clause))
	}
	return list
}

func (s *story) configure(text string) {
	d := &s.cluster
	for _, words := range clauses(text) {
		switch words[0] {
		case "published":
			d.Published, d.Config.Publish.Enabled = true, new(true)
		case "released":
			d.Released = true
		case "may-pause":
			d.MayPause = true
		case "installed":
			d.Installed = true
		case "in-window":
			s.inWindow = true
		case "defrag-asked": // at that revision
			d.Defrag = &state.DefragRequest{Serial: serial, Revision: int64(s.number(words[1]))}
		case "rollout": // FROM TO
			d.Rollout, d.Config.Image = &state.Rollout{Serial: serial, From: podOf(d.Config, words[1])}, words[2]
		case "adopting", "ejecting":
			d.Migration = migrationOf(d.Config, words[0] == "ejecting")
		case "joined", "standby": // by token
			for _, name := range words[1:] {
				*d = d.WithEnrolment(state.Enrolment{Name: name, Address: addressOf(name, 0), IssuerGeneration: 1, Key: name, Standby: words[0] == "standby"})
			}
		case "gone":
			*d = d.WithEnrolment(d.Enrolment(words[1]).Revoked())
		case "cordon": // for an hour
			d.Cordon = &state.Cordon{Host: words[1], Serial: serial, Until: time.Time{}.Add(time.Hour)}
		case "restored-on": // and the new cluster runs
			d.Cordon = d.Restored(state.Restore{Host: words[1]}, 0xa1, time.Time{}).Cordon
		case "uncordon":
			d.Cordon = nil
		case "root-switched":
			d.Rotation, d.Root = &state.RootRotation{To: newRoot}, state.Fingerprint(newRoot)
		case "level":
			d.Level = state.Level(s.number(words[1]))
		case "unfounded":
			d.Cluster = state.Identity{}
		default:
			if !s.configureIntegrity(words) {
				s.edit(&d.Config, words)
			}
		}
	}
}

func (s *story) edit(cfg *api.Cluster, words []string) {
	switch args := words[1:]; words[0] {
	case "nodes":
		cfg.Nodes = nodes(args...)
	case "replicas":
		cfg.Replicas = int(s.number(args[0]))
	case "move":
		cfg.Nodes = slices.Clone(cfg.Nodes)
		cfg.Nodes[slices.IndexFunc(cfg.Nodes, func(n api.Node) bool { return n.Name == args[0] })].Address = addressOf(args[0], 1)
	case "publishing":
		cfg.Publish.Enabled = new(true)
	case "namespace":
		cfg.Publish.Namespace = args[0]
	case "manual":
		cfg.Bootstrap.Removal = api.RemovalManual
	case "founder":
		cfg.Bootstrap.Address, cfg.Bootstrap.Node = netip.Addr{}, args[0]
	case "bootstrap-host":
		cfg.Bootstrap.Address, cfg.Bootstrap.Node = addressOf(api.BootstrapName, 0), ""
	case "no-bootstrap-host":
		cfg.Bootstrap.Address = netip.Addr{}
	case "name":
		cfg.Name = args[0]
	case "image":
		cfg.Image = args[0]
	case "gateway-image":
		cfg.GatewayImage = args[0]
	case "data-dir":
		cfg.Storage.DataDir = args[0]
	case "client-port":
		cfg.Ports.Client = uint16(s.number(args[0]))
	case "s3-proxy":
		cfg.Backup.S3.Proxy = "http://10.0.0.2:3128"
	case "no-s3-proxy":
		cfg.Backup.S3.Proxy = ""
	case "store":
		cfg.Backup.Store = args[0]
	case "version":
		cfg.ResourceVersion = s.number(args[0])
	default:
		s.editMaintenance(cfg, words)
	}
}

// change reads edits of the present config, and the other things that a user can ask for.
func (s *story) change(text string) (r change.Request, admin bool) {
	admin = true
	var cfg *api.Cluster
	ask := func(op change.Operation) { r.Operations = append(r.Operations, op) }
	for _, words := range clauses(text) {
		switch words[0] {
		case "release":
			ask(change.Release{})
		case "unpublish":
			ask(change.Unpublish{})
		case "defrag":
			ask(change.Defrag{})
		case "yes":
			r.Consent = true
		case "join":
			token := state.Token{ID: "t", Expires: time.Time{}.Add(time.Hour), Uses: 1}
			ask(change.Enrol{Token: token, Name: words[1], Key: "drawn", Address: addressOf(words[1], 0)})
		case "leave":
			ask(change.Leave(words[1]))
		case "cordon":
			ask(change.Cordon{Host: words[1], TTL: time.Hour})
		case "reissue":
			ask(change.Reissue(words[1:]))
		case "revoke-bootstrap":
			ask(change.RevokeBootstrap{})
		case "finish-rotation":
			ask(change.RotateRoot{Finish: true})
		case "eject":
			ask(change.Eject(words[1]))
		case "cancel-eject":
			ask(change.CancelEject{})
		case "from-a-node":
			admin = false
		default:
			cfg = cmp.Or(cfg, new(s.o.State.Config))
			s.edit(cfg, words)
		}
	}
	if cfg != nil {
		r.Operations = slices.Insert(r.Operations, 0, change.Operation(change.Configure{Cluster: *cfg}))
	}
	return r, admin
}

// step reads the steps that Risk is asked about.
func (s *story) step(text string) plan.Step {
	verb, host, _ := strings.Cut(text, " ")
	if verb == "update-state" {
		return plan.UpdateState{}
	}
	target := plan.Target{ID: idOf(host), Host: host}
	switch verb {
	case "add":
		return plan.AddLearner{Host: host}
	case "promote":
		return plan.Promote{Target: target}
	case "lead":
		return plan.MoveLeader{Target: target}
	case "drain":
		return plan.Drain{Target: target}
	case "remove":
		return plan.Remove{Target: target}
	case "defragment":
		return plan.Defragment{Target: target}
	case "restart":
		return plan.Restart{Target: target}
	case "switch":
		return plan.Switch{Target: target}
	case "lift-corrupt":
		return plan.Disarm{Alarm: state.Alarm{Member: target.ID, Kind: state.Corrupt}}
	}
	s.fatalf("%q is no step", verb)
	return nil
}

// copies reads two of "CLUSTER term N [version N]".
func (s *story) copies(text string) (first, second state.ClusterState) {
	read := func(words []string) state.ClusterState {
		cluster, ok := clusters[words[0]]
		if !ok {
			s.fatalf("%q is no cluster", words[0])
		}
		d := state.ClusterState{Cluster: cluster, Term: s.number(words[2])}
		if len(words) > 3 {
			d.Version = s.number(words[4])
		}
		return d
	}
	both := clauses(text)
	return read(both[0]), read(both[1])
}

// hostBuilder collects the words that describe one host.
type hostBuilder struct {
	view.Host
	report            state.Report
	member            *state.Member
	state             state.MemberReport
	runs, silent      bool
	leaderless        bool
	leads, hasWritten bool
	assigned          []string
}

// observation goes through Merged, as the control loop's does.
func (s *story) observation(text string) view.Observation {
	var builders []*hostBuilder
	var members []state.Member
	var leader api.ID
	for _, words := range clauses(text) {
		name := words[0]
		k := &hostBuilder{Host: view.Host{Name: name, Address: addressOf(name, 0)}}
		k.report = state.Report{Name: name, State: s.cluster, Phase: state.NoData, Level: state.CurrentLevel}
		if s.cluster.Switched() {
			k.report.Trust.Accepts = []string{s.cluster.Root}
		}
		for _, word := range words[1:] {
			s.describe(k, word)
		}
		if k.member != nil {
			members = append(members, *k.member)
		}
		if k.leads {
			leader = k.member.ID
		}
		builders = append(builders, k)
	}
	slices.SortFunc(members, func(a, b state.Member) int { return strings.Compare(a.Name, b.Name) })

	o := view.Observation{State: s.cluster, InWindow: s.inWindow}
	for _, k := range builders {
		if k.runs {
			k.state.Members, k.state.Leader, k.state.Fresh = members, leader, k.state.Fresh && leader != 0
			k.state.Serving = k.state.Serving && leader != 0
			if k.leaderless {
				k.state.Leader, k.state.Fresh, k.state.Serving = 0, false, false
			}
			k.report.Member = &k.state
		}
		if k.assigned != nil {
			if k.report.Publisher.Assigned = endpointSet(members, k.assigned); k.hasWritten {
				k.report.Publisher.Published = k.report.Publisher.Assigned
			}
		}
		if !k.silent {
			k.Report = &k.report
		}
		o.Hosts = append(o.Hosts, k.Host)
	}
	return o.Merged()
}

func endpointSet(members []state.Member, serving []string) *state.EndpointSet {
	var r state.EndpointSet
	for _, m := range members {
		if slices.Contains(serving, m.Name) {
			r.Serving = append(r.Serving, m)
		}
		if m.Name == api.BootstrapName {
			r.Bootstrap = m.Address
		} else if !m.Learner {
			r.Nodes = append(r.Nodes, m)
		}
	}
	return &r
}

// describe applies one word to a host. Without any it has no data; without a leader no member is fresh.
func (s *story) describe(k *hostBuilder, word string) {
	id := idOf(k.Name)
	switch word, value, _ := strings.Cut(word, "="); word {
	case "empty":
	case "voter", "learner": // a voter is healthy and serves; a learner is catching up
		voter := word == "voter"
		k.member = &state.Member{ID: id, Name: k.Name, Address: k.Address, Learner: !voter}
		k.runs, k.report.Phase, k.report.MemberID = true, state.Running, id
		k.state = state.MemberReport{ID: id, Term: term, Fresh: voter, Serving: voter, Uptime: time.Minute}
		k.state.Settings, k.state.Store.DiskFree = s.cluster.Settings(), 100*api.GiB
	case "added": // a learner that has never run
		k.member = &state.Member{ID: id, Address: k.Address, Learner: true}
	case "invited": // the host has accepted the invitation
		k.report.MemberID = id
	case "unnamed":
		k.member.Name = ""
	case "leader":
		k.leads = true
	case "caught-up":
		k.state.Fresh = true
	case "behind":
		k.state.Fresh, k.state.Serving = false, false
	case "proof-failed": // it has just failed its proof, and still says that it serves
		k.state.Fresh = false
	case "old-term":
		k.state.Term--
	case "closed":
		k.state.Serving = false
	case "drained":
		k.state.Serving, k.state.DrainedFor = false, s.duration(value)
	case "cordoned":
		k.state.Serving, k.state.DrainedFor, k.state.Cordon = false, 10*time.Second, serial
	case "uncordoned": // it has given back the cordon that was to last that long
		k.report.Uncordoned = state.Cordon{Host: k.Name, Serial: serial, Until: time.Time{}.Add(s.duration(value))}
	case "clock":
		k.report.Clock = time.Time{}.Add(s.duration(value))
	case "up":
		k.state.Uptime = s.duration(value)
	case "gib":
		k.state.Size = api.Size(s.number(value)) * api.GiB
	case "received-gib":
		k.state.Received = api.Size(s.number(value)) * api.GiB
	case "absent", "silent":
		k.silent = true
	case "refuses": // its machine refuses the connection to the agent
		k.silent, k.Silence = true, new(problem.AgentStopped.On(k.Name, "connection refused").Brief())
	case "hangs": // its machine accepts the connection
		k.silent, k.Silence = true, new(problem.HostUnresponsive.On(k.Name, "no answer").Brief())
	case "leaderless":
		k.leaderless = true
	case "strain": // it has just failed its proof for that reason
		k.state.Fresh, k.state.Strain = false, state.Strain(value)
	case "queue": // the longest wait of a large call
		k.state.Queue = &state.Queue{Waiting: 3, Longest: s.duration(value), Work: "large reads", Client: "velero", From: addressOf("cp-9", 0), Prefix: "/registry/pods/"}
	case "mute": // its member does not answer its agent
		k.runs = false
	case "stalled":
		k.Stalled = s.duration(value)
	case "skew":
		k.Skew = s.duration(value)
	case "wiped":
		k.runs, k.report.Phase = false, state.NoData
	case "reinstalled":
		k.runs, k.report.Phase, k.report.MemberID = false, state.NoData, 0
	case "starting":
		k.runs, k.report.Phase = false, state.Starting
	case "retired":
		k.runs, k.report.Phase = false, state.Retired
	case "blocked":
		k.runs, k.report.Phase, k.report.Problem = false, state.Blocked, "its disk is full"
	case "stopping":
		k.report.Phase = state.Stopping
	case "terminating":
		k.report.Terminating = true
	case "clients":
		k.state.Clients = 1
	case "open":
		k.state.OpenFor = s.duration(value)
	case "maintains", "switches": // as the leader, it has taken that host out of service
		k.report.Maintenance = state.Maintenance{Host: value, NewPod: word == "switches"}
	case "misses": // HOST,DURATION
		host, since, _ := strings.Cut(value, ",")
		k.report.LinkFaults = []state.LinkFault{{Host: host, For: s.duration(since), Problem: k.Name + " cannot reach the client port of " + host}}
	case "unsaved": // it runs by the newest config, and has an older one on its disk
		k.report.Unsaved = new(k.report.State)
		k.report.State.Version--
	case "firewalled":
		k.BrokenLink = new(problem.PortUnreachable.On(k.Name, "the peer port of %s is out of reach", k.Name).Brief())
	case "moved":
		k.Address = addressOf(k.Name, 1)
	case "foreign":
		k.report.State.Cluster = clusters["b"]
	case "new-root": // its member was started with it
		k.state.Roots = []string{state.Fingerprint(newRoot)}
	case "old-config":
		k.report.State.Version--
	case "previous-release":
		k.report.Level, k.report.Version = state.PreviousLevel, "0.1.0"
	case "new-config":
		k.report.State.Version++
	case "api":
		k.report.Publisher.Ready = true
	case "no-api":
		k.report.Publisher.Ready, k.report.Publisher.Problem = false, "no kubeconfig"
	case "conflict":
		k.report.Publisher.Problem = "the Service has a selector"
	case "assigned", "lists": // it was told to publish these members; it has done so
		k.report.Publisher.Ready, k.assigned, k.hasWritten = true, strings.Split(value, ","), word == "lists"
	default:
		s.describeMaintenance(k, word, value)
	}
}

func (s *story) number(text string) uint64 {
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		s.fatalf("%v", err)
	}
	return n
}

func (s *story) duration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		s.fatalf("%v", err)
	}
	return d
}
