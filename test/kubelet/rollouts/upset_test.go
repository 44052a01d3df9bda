//go:build heavy

package rollouts

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/api"
	"github.com/etcdpivot/etcdpivot/test/internal/kubelet"
	"github.com/etcdpivot/etcdpivot/test/internal/machines"
)

// mortalImage is killed at the points that are named in crashDir.
const mortalImage, crashDir = "localhost/etcdpivot:mortal", "/etc/etcdpivot/crash"

func awaitAllServing(f *kubelet.Fleet, t *testing.T) {
	for _, m := range f.Nodes {
		machines.Eventually(t, m.Name+" is back", func() error {
			if !kubelet.ServesOn(m) {
				return errors.New("its client port is closed")
			}
			return nil
		})
	}
}

// rollsOutAcrossReboot follows a rollout to mortalImage, and reboots a node on trial.
func rollsOutAcrossReboot(f *kubelet.Fleet, t *testing.T, before uint64, gateways map[*machines.Machine]string) {
	members := kubelet.WatchMembers(t, f.Nodes)
	load := f.StartLoad(t)

	// kube-apiserver's node is spared.
	var victim *machines.Machine
	machines.Eventually(t, "a node is on trial", func() error {
		for _, victim = range f.Nodes[1:] {
			if onTrial(victim) {
				return nil
			}
		}
		return errors.New("none is")
	})
	// A power cut is no planned step, and may cost the requests in flight.
	load.Stop(t)
	victim.PowerOff()
	load = f.StartLoad(t)
	if victim.Boot(); !onTrial(victim) {
		t.Fatalf("%s's trial was over before it was rebooted", victim.Name)
	}
	gateways[victim] = awaitRestart(t, victim, gateways[victim])

	status := f.AwaitEnd(t, before)
	load.Stop(t)
	if order := kubelet.Turns(members.Stop(t)); !slices.Contains(order, victim.Name) || len(order) > len(f.Nodes) {
		t.Errorf("%q were out of service, want %s among them, and no node twice", order, victim.Name)
	}
	f.WantRunning(t, status, mortalImage, kubelet.NextVersion)
}

// rollsOutAfterRecovery begins while the recovered member is alone, and goes from mortalImage to the default one.
func rollsOutAfterRecovery(f *kubelet.Fleet, t *testing.T, gateways map[*machines.Machine]string) {
	var written kubelet.Ledger
	written.Write(t, f.First)
	lost := f.Nodes[1:]
	for _, m := range lost {
		m.PowerOff()
	}
	kubelet.AwaitCondition(t, f.First, api.ConditionAvailable, "no quorum")
	f.First.Run("etcdpivot", "recover", "--lost", "cp-2,cp-3", "--yes")
	points := []string{"before-Prepare", "after-Prepare", "before-Switch", "after-Switch"}
	arm := func(m *machines.Machine) {
		for _, point := range points {
			m.WriteFile(crashDir+"/"+point, nil)
		}
	}
	arm(f.First)
	seed, before := kubelet.WatchMembers(t, f.Nodes[:1]), f.Apply(t, api.DefaultImage(), 2*time.Minute)
	machines.Eventually(t, "the rollout waits", func() error {
		status, err := kubelet.StatusOn(f.First)
		if err == nil && !strings.Contains(status.WaitingFor, "is the only voter") {
			err = errors.New(status.WaitingFor)
		}
		return err
	})
	kubelet.WantOutages(t, seed.Stop(t))
	for _, m := range lost {
		m.Boot()
		arm(m)
	}
	// Whichever node leads dies at each point, and its successor is spared.
	for _, point := range points {
		machines.Eventually(t, "a leader dies "+point, func() error {
			if !slices.ContainsFunc(f.Nodes, func(m *machines.Machine) bool { return !m.Has(crashDir + "/" + point) }) {
				return errors.New("none has")
			}
			return nil
		})
		for _, m := range f.Nodes {
			m.Run("rm", "-f", crashDir+"/"+point)
		}
	}
	_, version, _ := strings.Cut(api.DefaultImage(), ":")
	f.WantRunning(t, f.AwaitEnd(t, before), api.DefaultImage(), version)
	written.Verify(t, f.Nodes)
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
		if container = containerOf(m.AwaitReady(kubelet.GatewayPod)); container == was {
			return errors.New("it has its old container")
		}
		return nil
	})
	return container
}
