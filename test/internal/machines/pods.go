package machines

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// Pod is a pod as its kubelet sees it.
type Pod struct{ corev1.Pod }

// Ready reports whether the pod's Ready condition is true.
func (p Pod) Ready() bool {
	return slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Restarts counts the restarts of all its containers. A reboot is one for each.
func (p Pod) Restarts() (n int) {
	for _, c := range p.Status.ContainerStatuses {
		n += int(c.RestartCount)
	}
	return n
}

// Pods asks the machine's kubelet, so it needs no Kubernetes API.
func (m *Machine) Pods() ([]Pod, error) {
	dial := func(ctx context.Context, _, address string) (net.Conn, error) { return m.Dial(ctx, address) }
	client := http.Client{Timeout: Patience, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	resp, err := client.Get("http://127.0.0.1:10255/pods")
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	var list struct{ Items []Pod }
	if err := json.NewDecoder(resp.Body).Decode(&list); err != nil {
		return nil, fmt.Errorf("%s's kubelet answered %s: %w", m.Name, resp.Status, err)
	}
	return list.Items, nil
}

// StaticPod finds a pod by the name in its manifest.
func (m *Machine) StaticPod(name string) (Pod, error) {
	pods, err := m.Pods()
	if err != nil {
		return Pod{}, err
	}
	i := slices.IndexFunc(pods, func(p Pod) bool { return p.Name == name+"-"+m.Name })
	if i < 0 {
		return Pod{}, fmt.Errorf("%s has no pod %s", m.Name, name)
	}
	return pods[i], nil
}

// AwaitReady returns a static pod once it is Ready.
func (m *Machine) AwaitReady(name string) (pod Pod) {
	m.site.t.Helper()
	Eventually(m.site.t, name+" is Ready on "+m.Name, func() (err error) {
		if pod, err = m.StaticPod(name); err == nil && !pod.Ready() {
			err = fmt.Errorf("its status is %s", &pod.Status)
		}
		return err
	})
	return pod
}
