package plan_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/pkg/internal/plan"
	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func migrationOf(cfg api.Cluster, eject bool) *state.Migration {
	m := &state.Migration{Eject: eject, Etcd: "3.6"}
	for _, n := range cfg.Nodes {
		m.Members = append(m.Members, state.Member{ID: idOf(n.Name), Name: n.Name, Address: n.Address})
	}
	return m
}

// describeMigration applies one word about what a member reports during a migration. A stock member is a silent one that another sees.
func (s *story) describeMigration(k *hostBuilder, word, value string) {
	switch word {
	case "sees-stock": // HOST,HOST
		for host := range strings.SplitSeq(value, ",") {
			k.state.StockPeers = append(k.state.StockPeers, idOf(host))
		}
	case "turn":
		k.state.Turn = value
	default:
		s.describeIntegrity(k, word, value)
	}
}

func migrationWording(m *state.Migration) string {
	if m == nil {
		return "none"
	}
	var names []string
	for _, member := range m.Members {
		names = append(names, member.Name)
	}
	return fmt.Sprintf("%s %s %s", strings.Join(names, ", "), map[bool]string{false: "from", true: "to"}[m.Eject], m.Etcd)
}

func stockMembers(status api.Status) string {
	var names []string
	for _, m := range status.Members {
		if m.Stock {
			names = append(names, m.Name)
		}
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}

// riskOfSwapping reads the host, "free" or "turn HOST", and the members.
func riskOfSwapping(clauses [][]string) error {
	var peers []plan.Peer
	for _, words := range clauses[2:] {
		p := plan.Peer{Name: words[0], Learner: slices.Contains(words, "learner")}
		if slices.Contains(words, "down") {
			p.Problem = "no answer"
		}
		peers = append(peers, p)
	}
	return plan.RiskOfSwapping(clauses[0][0], strings.Join(clauses[1][1:], ""), peers)
}
