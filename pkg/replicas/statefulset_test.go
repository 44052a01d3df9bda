package replicas_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/etcdpivot/etcdpivot/pkg/replicas"
)

// set has a time-out that a loaded machine does not reach.
var set = replicas.StatefulSet{Namespace: "db", Name: "etcd", Service: "peers", Selector: "app=etcd", Timeout: time.Minute}

func TestOrderOfTrust(t *testing.T) {
	const three, five = "etcd-0 etcd-1 etcd-2", "etcd-0 etcd-1 etcd-2 etcd-3 etcd-4"
	for name, tc := range map[string]struct {
		pods              []pod
		claims, forbidden string
		want              outcome
	}{
		"no evidence":                        {want: outcome{0, replicas.None, "there are no Endpoints db/peers"}},
		"members alone decide":               {pods: []pod{{target: "etcd-0", members: three}, {target: "etcd-6"}}, claims: "data-etcd-8", want: outcome{3, replicas.MemberList, ""}},
		"members need no claims":             {pods: []pod{{members: three}}, forbidden: "persistentvolumeclaims", want: outcome{3, replicas.MemberList, ""}},
		"a gap":                              {pods: []pod{{members: "etcd-2 etcd-0"}}, want: outcome{3, replicas.MemberList, ""}},
		"10 is above 9":                      {pods: []pod{{members: "etcd-10 etcd-9"}}, want: outcome{11, replicas.MemberList, ""}},
		"an unstarted member":                {pods: []pod{{members: "etcd-0 https://etcd-1.peers.db.svc:2380"}}, want: outcome{2, replicas.MemberList, ""}},
		"a peer URL with a pod's address":    {pods: []pod{{target: "etcd-3", members: "etcd-0 http://127.0.0.1:2380"}}, want: outcome{4, replicas.MemberList, ""}},
		"members not named as pods":          {pods: []pod{{members: "a=http://etcd-1.peers:2380 etcd-0.peers.db"}}, want: outcome{2, replicas.MemberList, ""}},
		"a stranger among members":           {pods: []pod{{members: "etcd-0 etcd-old-7"}}, want: outcome{1, replicas.MemberList, "etcd-old-7 is no pod of etcd"}},
		"only strangers":                     {pods: []pod{{members: "other-0"}}, claims: "data-etcd-0", want: outcome{says: "none is a pod of the StatefulSet etcd"}},
		"no quorum and not ready":            {pods: []pod{{notReady: true, noQuorum: true, members: three}}, want: outcome{3, replicas.MemberList, "no quorum"}},
		"a quorum beats a stale member":      {pods: []pod{{noQuorum: true, term: 9, members: five}, {members: three}}, want: outcome{3, replicas.MemberList, ""}},
		"else the later term":                {pods: []pod{{noQuorum: true, term: 1, members: five}, {noQuorum: true, term: 2, members: three}}, want: outcome{3, replicas.MemberList, ""}},
		"two clusters":                       {pods: []pod{{cluster: 1, members: three}, {cluster: 2, members: five}}, want: outcome{says: "two clusters"}},
		"another set's pod is not asked":     {pods: []pod{{target: "etcd-events-4", members: five}, {target: "etcd-0"}}, want: outcome{1, replicas.Endpoints, "etcd-events-4"}},
		"a learner is silent":                {pods: []pod{{target: "etcd-1", err: rpctypes.ErrGRPCNotSupportedForLearner}}, want: outcome{2, replicas.Endpoints, "learner"}},
		"a refusal is no silence":            {pods: []pod{{target: "etcd-1", err: rpctypes.ErrGRPCUserEmpty}}, want: outcome{says: "names a user of etcd"}},
		"a list outweighs a refusal":         {pods: []pod{{err: rpctypes.ErrGRPCUserEmpty}, {members: three}}, want: outcome{3, replicas.MemberList, "refuses"}},
		"Endpoints above claims":             {pods: []pod{{target: "etcd-0"}, {hostname: "etcd-2", notReady: true}}, claims: "data-etcd-1", want: outcome{3, replicas.Endpoints, "does not answer"}},
		"claims above Endpoints":             {pods: []pod{{target: "etcd-1"}}, claims: "data-etcd-9 wal-dir-etcd-10", want: outcome{11, replicas.Volumes, ""}},
		"the target outranks the hostname":   {pods: []pod{{target: "etcd-1", hostname: "etcd-5"}}, want: outcome{2, replicas.Endpoints, ""}},
		"an address without a name":          {pods: []pod{{}}, want: outcome{0, replicas.None, ""}},
		"claims that only look like its own": {claims: "data-etcd-0 data-etcd-events-5 data-etcd-7-2 data-myetcd-6 data-etcd-08 etcd-9 data-etcd-99999999999", want: outcome{1, replicas.Volumes, ""}},
		"a forbidden Service":                {forbidden: "services", claims: "data-etcd-0", want: outcome{says: "cannot get services in db"}},
		"forbidden Endpoints":                {forbidden: "endpoints", claims: "data-etcd-0", want: outcome{says: "cannot get endpoints in db"}},
		"forbidden claims":                   {forbidden: "persistentvolumeclaims", pods: []pod{{target: "etcd-0"}}, want: outcome{says: "grant that right"}},
	} {
		t.Run(name, func(t *testing.T) {
			// None of these may count.
			client := fake.NewSimpleClientset(
				&corev1.PersistentVolumeClaim{ObjectMeta: meta("data-etcd-20", "other")},
				&corev1.Pod{ObjectMeta: meta("etcd-20", "etcd")})
			var subsets []corev1.EndpointSubset
			for _, p := range tc.pods {
				subsets = append(subsets, p.subset(corev1.EndpointPort{Port: p.serve(t)}))
			}
			if subsets != nil {
				must(t, client.Tracker().Add(endpointsOf(subsets...)))
			}
			for claim := range strings.FieldsSeq(tc.claims) {
				must(t, client.Tracker().Add(&corev1.PersistentVolumeClaim{ObjectMeta: meta(claim, "etcd")}))
			}
			forbid(client, "configmaps")
			forbid(client, tc.forbidden)
			got, err := replicas.OfStatefulSet(t.Context(), client.CoreV1(), set)
			tc.want.check(t, got, err)
		})
	}
}

func TestClientPort(t *testing.T) {
	p := pod{target: "etcd-0", members: "etcd-0 etcd-1"}
	live, dead := p.serve(t), pod{}.serve(t)
	found := outcome{2, replicas.MemberList, ""}
	for name, tc := range map[string]struct {
		other, client string
		service       []corev1.ServicePort
		given         uint16
		want          outcome
	}{
		"the target of 2379":     {other: "client-proxy", client: "b", service: []corev1.ServicePort{{Name: "b", Port: 2379}}, want: found},
		"not the target of 2380": {other: "a", client: "b", service: []corev1.ServicePort{{Name: "a", Port: 2380}}, want: found},
		"named client":           {other: "server", client: "etcd-client", want: found},
		"named etcd":             {other: "backup", client: "etcd", want: found},
		"all but metrics":        {other: "client-metrics", client: "b", want: found},
		"given":                  {other: "client", client: "b", given: uint16(live), want: found},
		"no telling":             {other: "a", client: "b", want: outcome{says: "--port"}},
	} {
		t.Run(name, func(t *testing.T) {
			client := fake.NewSimpleClientset(
				&corev1.Service{ObjectMeta: meta("peers", "etcd"), Spec: corev1.ServiceSpec{Ports: tc.service}},
				endpointsOf(p.subset(corev1.EndpointPort{Name: tc.other, Port: dead}, corev1.EndpointPort{Name: tc.client, Port: live})))
			set := set
			set.Port = tc.given
			got, err := replicas.OfStatefulSet(t.Context(), client.CoreV1(), set)
			tc.want.check(t, got, err)
		})
	}
}

func TestAHungPodIsSilentButAnInterruptionIsAnError(t *testing.T) {
	p := pod{target: "etcd-1", hangs: true}
	core := fake.NewSimpleClientset(endpointsOf(p.subset(corev1.EndpointPort{Port: p.serve(t)}))).CoreV1()
	set := set
	set.Timeout = 50 * time.Millisecond
	got, err := replicas.OfStatefulSet(t.Context(), core, set)
	outcome{2, replicas.Endpoints, "does not answer"}.check(t, got, err)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	got, err = replicas.OfStatefulSet(ctx, core, set)
	outcome{says: "canceled"}.check(t, got, err)
}

func TestBadInput(t *testing.T) {
	for says, spoil := range map[string]func(*replicas.StatefulSet){
		"cannot name a namespace":   func(s *replicas.StatefulSet) { s.Namespace = "" },
		"cannot name a StatefulSet": func(s *replicas.StatefulSet) { s.Name = "sts/etcd" },
		"cannot name a Service":     func(s *replicas.StatefulSet) { s.Service = "peers.db" },
		"an empty selector":         func(s *replicas.StatefulSet) { s.Selector = " " },
		`the selector "app in"`:     func(s *replicas.StatefulSet) { s.Selector = "app in" },
		"is negative":               func(s *replicas.StatefulSet) { s.Timeout = -1 },
	} {
		set := set
		spoil(&set)
		got, err := replicas.OfStatefulSet(t.Context(), fake.NewSimpleClientset().CoreV1(), set)
		outcome{says: says}.check(t, got, err)
	}
}
