package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdpivot/etcdpivot/pkg/api"
)

// problem is something that needs a person. Its cure is empty if the text has it.
type problem struct{ text, cure string }

const runDoctor = `Run "etcdpivot doctor", which names the cause and its cure.`

// problemsOf lists the worst first.
func problemsOf(s api.Status) (problems []problem) {
	for _, t := range api.ConditionTypes() {
		c := s.Condition(t)
		repeats := slices.ContainsFunc(problems, func(p problem) bool { return p.text == c.Message })
		if cure := cureOf(c, s.Stage == api.StageComplete); cure != "" && !repeats {
			problems = append(problems, problem{c.Message, cure})
		}
	}
	problems = append(problems, notesOf(s)...)
	for _, g := range s.Gateways {
		if g.Outdated {
			problems = append(problems, problem{
				fmt.Sprintf("%s: its gateway is outdated (%s)", g.Host, cmp.Or(g.Version, "it reports no version")), `Run "etcdpivot gateway replace" there.`,
			})
		}
	}
	return problems
}

// notesOf gives each note once, with all the hosts that have it. A stock member's host has only the note that says so.
func notesOf(s api.Status) (problems []problem) {
	var notes []string
	hosts := map[string][]string{}
	for _, h := range s.Hosts {
		if s.RunsStock(h.Name) {
			continue
		}
		for _, note := range h.Notes {
			if hosts[note] = append(hosts[note], h.Name); len(hosts[note]) == 1 {
				notes = append(notes, note)
			}
		}
	}
	for _, note := range notes {
		problems = append(problems, problem{text: strings.Join(hosts[note], ", ") + ": " + note})
	}
	return problems
}

// cureOf returns "" if the condition is no problem. During the install most are false for a while.
func cureOf(c api.Condition, installed bool) string {
	switch {
	case c.Type == api.ConditionDegraded && c.Status == api.True:
		return cureOfDegraded(c.Reason)
	case c.Reason == api.ReasonAdopting:
		return `Run "etcdpivot install" on each node that has not been taken over.`
	case c.Reason == api.ReasonEjecting:
		return `Run "etcdpivot eject" on each node that has not been handed back.`
	case c.Status != api.False || c.Reason == api.ReasonDisabled || !installed:
	case c.Type == api.ConditionAvailable:
		return `Bring the voters back with their data. Only if a majority has lost it, see "etcdpivot recover --help".`
	case c.Type == api.ConditionPublished && c.Reason != "Updating":
		return `Mend the kubeconfig or its permissions. If nothing needs the Endpoints, run "etcdpivot unpublish".`
	case c.Type == api.ConditionBackedUp && c.Reason == api.ReasonMissing:
		return "A node takes a new snapshot by itself. If this stays or comes again, check the backup store, and what deletes there."
	case c.Type == api.ConditionBackedUp:
		return `Mend the backup store, and try it with "etcdpivot snapshot save".`
	case c.Reason == api.ReasonRolledBack:
		return `Load a working image on every node, or mend the setting, and run "etcdpivot apply" again.`
	}
	return ""
}

func cureOfDegraded(reason string) string {
	switch reason {
	case "MemberDown":
		return `Start the host again. If it is gone for good, replace it with "etcdpivot apply" or "etcdpivot leave NAME".`
	case api.ReasonDataDiffers, api.ReasonDataDisputed, "Corrupt":
		return `Check that host's disk and memory. If the problem stays, see "Corrupt data" in docs/operate/recovery.md.`
	case "NodeMissing":
		return `Start a machine with a token from "etcdpivot token create".`
	case "PortUnreachable":
		return "Open that port between the nodes."
	}
	return runDoctor
}
