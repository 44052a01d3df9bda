//go:build kubelet

package kubelet

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

// mortalImage is killed at the points that are named in crashDir.
const mortalImage, crashDir = "localhost/etcdpivot:mortal", "/etc/etcdpivot/crash"

func (f *fleet) awaitAllServing(t *testing.T) {
	for _, m := range f.nodes {
		machines.Eventually(t, m.Name+" is back", func() error {
			if !servesOn(m) {
				return errors.New("its client port is closed")
			}
			return nil
		})
	}
}

// rollsOutAcrossReboot follows a rollout to mortalImage, and reboots a node on trial.
func (f *fleet) rollsOutAcrossReboot(t *testing.T, before uint64, gateways map[*machines.Machine]string) {
	members := watchMembers(t, f.nodes)
	load := f.startLoad(t)

	// kube-apiserver's node is spared.
	var victim *machines.Machine
	machines.Eventually(t, "a node is on trial", func() error {
		for _, victim = range f.nodes[1:] {
			if onTrial(victim) {
				return nil
			}
		}
		return errors.New("none is")
	})
	// A power cut is no planned step, and may cost the requests in flight.
	load.stop(t)
	victim.PowerOff()
	load = f.startLoad(t)
	if victim.Boot(); !onTrial(victim) {
		t.Fatalf("%s's trial was over before it was rebooted", victim.Name)
	}
	gateways[victim] = awaitRestart(t, victim, gateways[victim])

	status := f.awaitEnd(t, before)
	load.stop(t)
	if order := turns(members.stop(t)); !slices.Contains(order, victim.Name) || len(order) > len(f.nodes) {
		t.Errorf("%q were out of service, want %s among them, and no node twice", order, victim.Name)
	}
	f.wantRunning(t, status, mortalImage, nextVersion)
}

// rollsOutAfterRecovery begins while the recovered member is alone, and goes from mortalImage to the default one.
func (f *fleet) rollsOutAfterRecovery(t *testing.T, gateways map[*machines.Machine]string) {
	var written ledger
	written.write(t, f.first)
	lost := f.nodes[1:]
	for _, m := range lost {
		m.PowerOff()
	}
	awaitCondition(t, f.first, api.ConditionAvailable, "no quorum")
	f.first.Run("etcdpivot", "recover", "--lost", "cp-2,cp-3", "--yes")
	points := []string{"before-Prepare", "after-Prepare", "before-Switch", "after-Switch"}
	arm := func(m *machines.Machine) {
		for _, point := range points {
			m.WriteFile(crashDir+"/"+point, nil)
		}
	}
	arm(f.first)
	seed, before := watchMembers(t, f.nodes[:1]), f.apply(t, api.DefaultImage(), 2*time.Minute)
	machines.Eventually(t, "the rollout waits", func() error {
		status, err := statusOn(f.first)
		if err == nil && !strings.Contains(status.WaitingFor, "is the only voter") {
			err = errors.New(status.WaitingFor)
		}
		return err
	})
	wantOutages(t, seed.stop(t))
	for _, m := range lost {
		m.Boot()
		arm(m)
	}
	// Whichever node leads dies at each point, and its successor is spared.
	for _, point := range points {
		machines.Eventually(t, "a leader dies "+point, func() error {
			if !slices.ContainsFunc(f.nodes, func(m *machines.Machine) bool { return !m.Has(crashDir + "/" + point) }) {
				return errors.New("none has")
			}
			return nil
		})
		for _, m := range f.nodes {
			m.Run("rm", "-f", crashDir+"/"+point)
		}
	}
	_, version, _ := strings.Cut(api.DefaultImage(), ":")
	f.wantRunning(t, f.awaitEnd(t, before), api.DefaultImage(), version)
	written.verify(t, f.nodes)
	for _, m := range lost {
		gateways[m] = awaitRestart(t, m, gateways[m])
	}
}

func onTrial(m *machines.Machine) bool {
	_, err := m.Try("grep", "-q", `"trial": true`, "/etc/etcdpivot/state/pod.json")
	return err == nil
}

func awaitRestart(t testing.TB, m *machines.Machine, was string) (container string) {
	machines.Eventually(t, m.Name+"'s gateway starts again", func() error {
		if container = containerOf(m.AwaitReady(gatewayPod)); container == was {
			return errors.New("it has its old container")
		}
		return nil
	})
	return container
}
