package plan_test

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/change"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/status"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan/view"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

// TestTranscripts runs the stories in testdata. A blank line ends a story, and its first comment names it.
//
//	config  how the config differs from three nodes, a bootstrap host and no publishing (see configure)
//	given   the hosts, with words that describe each (see describe)
//	failed  STEP: WHY, a failure that the leader reports
//	next    the step that Next returns, "wait: WHY" or "done"
//	then    the same, once the previous step has worked
//	relieve HOST => the step with which its loop takes leadership off it, or "nothing"
//	risk    STEP => what Risk says of it, or "safe"
//	ask     ACTION HOST => the next step of a client's request, which is then taken, or the refusal
//	stop    HOST => whether service depends on its member
//	lock    what the cordon waits for, or "ready"
//	stage   the stage
//	cond    TYPE => STATUS REASON: MESSAGE
//	lists   the codes of the problems in the status, each with its host, or "nothing"
//	cure    CODE => the cure of the first such problem
//	notes   HOST => its notes in the status
//	apply   CHANGE => "version N", or the kind of refusal and its words (see change)
//	step    the next step that the apply forecast, but for sharing; every one must be listed
//	valid   why the credentials that are to end still work
//	erase   HOST => why it must keep its data, or "safe"
//	gateway the gateway's image after the apply
//	old     the hosts whose gateway the status calls outdated, or "none"
//	moves   the migration after the apply, or "none"
//	stock   the members that the status calls stock etcd, or "none"
//	swap    HOST; TURN; PEER [down|learner]; ... => what RiskOfSwapping says, or "safe"
//	admit   the host's FENCE; the step's FENCE => "admitted", or the refusal
//	newer   COPY; COPY => "first", "second" or "neither"
func TestTranscripts(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.txt")
	if len(files) == 0 {
		t.Fatal("there are no transcripts")
	}
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		number := 0
		for paragraph := range strings.SplitSeq(strings.TrimSpace(string(text)), "\n\n") {
			lines := strings.Split(paragraph, "\n")
			first := number + 1
			number += len(lines) + 1
			t.Run(filepath.Base(file)+"/"+strings.Trim(lines[0], "# ."), func(t *testing.T) {
				s := &story{t: t, cluster: defaultState()}
				for i, line := range lines {
					s.where = fmt.Sprintf("%s:%d", file, first+i)
					s.read(line)
				}
				if s.endForecast(); !s.asserted {
					s.fatalf("the story expects nothing")
				}
			})
		}
	}
}

type story struct {
	t        *testing.T
	where    string
	asserted bool
	cluster  state.ClusterState
	inWindow bool
	o        view.Observation
	last     plan.Step
	applied  state.ClusterState
	forecast []string
}

func (s *story) fatalf(format string, args ...any) {
	s.t.Fatalf("\n%s: %s", s.where, fmt.Sprintf(format, args...))
}

func (s *story) expect(got, want string) {
	if s.asserted = true; got != want {
		s.fatalf("\n got: %s\nwant: %s", got, want)
	}
}

func (s *story) endForecast() {
	if len(s.forecast) > 0 {
		s.fatalf("the forecast goes on: %s", strings.Join(s.forecast, "; "))
	}
}

func (s *story) read(line string) {
	verb, rest, _ := strings.Cut(line, " ")
	rest = strings.TrimSpace(rest)
	question, answer, _ := strings.Cut(rest, " => ")
	switch verb {
	case "#":
	case "config":
		s.configure(rest)
	case "given":
		s.o = s.observation(rest)
	case "failed":
		step, why, _ := strings.Cut(rest, ": ")
		leader, _ := s.o.MemberByID(s.o.Leader)
		s.o = s.o.WithFailures(leader.Name, []state.Failure{{Step: step, Why: why}})
	case "then":
		s.o = plan.After(s.o, s.last)
		fallthrough
	case "next":
		s.last = plan.Next(s.o)
		s.expect(wording(s.last), rest)
	case "relieve":
		_, step, due := plan.Relief(s.o, question)
		s.expect(map[bool]string{true: step.String(), false: "nothing"}[due], answer)
	case "old":
		var hosts []string
		for _, g := range status.Of(s.o).Gateways {
			if g.Outdated {
				hosts = append(hosts, g.Host)
			}
		}
		s.expect(cmp.Or(strings.Join(hosts, " "), "none"), rest)
	case "risk":
		s.expect(outcome(plan.Risk(s.o, s.step(question)), "safe"), answer)
	case "ask":
		action, host, _ := strings.Cut(question, " ")
		step, last, err := plan.StepFor(s.o, state.Request{Action: state.Action(action), Member: idOf(host)})
		s.last = step
		s.expect(outcome(err, fmt.Sprintf("%v; last: %t", step, last)), answer)
		if step != nil {
			s.o = plan.After(s.o, step)
		}
	case "stop":
		s.expect(fmt.Sprintf("indispensable: %t; clients: %t", plan.Indispensable(s.o, question), plan.HasClients(s.o)), answer)
	case "lock":
		s.expect(cmp.Or(status.Of(s.o).Cordon.WaitingFor, "ready"), rest)
	case "stage":
		s.expect(string(status.Of(s.o).Stage), rest)
	case "cond":
		c := status.Of(s.o).Condition(api.ConditionType(question))
		s.expect(fmt.Sprintf("%s %s: %s", c.Status, c.Reason, c.Message), answer)
	case "lists":
		var listed []string
		for _, p := range status.Of(s.o).Problems {
			listed = append(listed, strings.TrimSpace(string(p.Code)+" "+p.Host))
		}
		s.expect(cmp.Or(strings.Join(listed, "; "), "nothing"), rest)
	case "cure":
		problems := append(status.Of(s.o).Problems, api.Finding{Code: api.ProblemCode(question), Cure: "no such problem"})
		s.expect(problems[slices.IndexFunc(problems, func(p api.Finding) bool { return string(p.Code) == question })].Cure, answer)
	case "notes":
		s.expect(notes(status.Of(s.o), question), answer)
	case "apply":
		s.endForecast()
		s.expect(s.apply(question), answer)
	case "step":
		if len(s.forecast) == 0 {
			s.fatalf("the forecast has ended")
		}
		s.expect(s.forecast[0], rest)
		s.forecast = s.forecast[1:]
	case "valid":
		s.expect(whyValid(status.Of(s.o)), rest)
	case "erase":
		s.expect(outcome(plan.RiskOfErasing(s.o, question, idOf(question)), "safe"), answer)
	case "gateway":
		s.expect(s.applied.Config.GatewayImage, rest)
	case "moves":
		s.expect(migrationWording(s.applied.Migration), rest)
	case "stock":
		s.expect(stockMembers(status.Of(s.o)), rest)
	case "swap":
		s.expect(outcome(riskOfSwapping(clauses(question)), "safe"), answer)
	case "admit":
		host, step := s.copies(question)
		err := state.Fence{Cluster: host.Cluster, Term: host.Term}.Admit(state.Fence{Cluster: step.Cluster, Term: step.Term})
		s.expect(outcome(err, "admitted"), answer)
	case "newer":
		s.expect(newer(s.copies(question)), answer)
	default:
		s.fatalf("%q is no verb", verb)
	}
}

func (s *story) apply(text string) string {
	asked, admin := s.change(text)
	d, steps, err := change.Accept(s.o, asked, admin)
	s.applied = d
	for _, step := range steps {
		s.forecast = append(s.forecast, step.String())
	}
	return outcome(err, fmt.Sprint("version ", d.Config.ResourceVersion))
}

func wording(step plan.Step) string {
	if _, wait := step.(plan.Wait); !wait {
		return step.String()
	} else if step.String() == "" {
		return "done"
	}
	return "wait: " + step.String()
}

func outcome(err error, success string) string {
	if err == nil {
		return success
	} else if kind := fail.KindOf(err); kind != fail.Failed {
		return fmt.Sprintf("%s: %s", kind, err)
	}
	return err.Error()
}

func notes(status api.Status, host string) string {
	for _, h := range status.Hosts {
		if h.Name == host {
			return cmp.Or(strings.Join(h.Notes, "; "), "none")
		}
	}
	return "no such host"
}

func newer(a, b state.ClusterState) string {
	switch first, second := a.Newer(b), b.Newer(a); {
	case first && second:
		return "both"
	case first:
		return "first"
	case second:
		return "second"
	}
	return "neither"
}
