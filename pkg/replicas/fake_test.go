package replicas_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/etcdpivot/etcdpivot/pkg/replicas"
)

const loopback = "127.0.0.1"

// pod is an address of the Endpoints and the etcd behind it. Without members or err, that is down.
type pod struct {
	etcdserverpb.UnimplementedClusterServer
	hostname, target string
	notReady         bool
	// members are names, or for one that has not started its peer URL, or NAME=URL.
	members       string
	noQuorum      bool
	cluster, term uint64
	err           error
	hangs         bool
}

func (p pod) MemberList(ctx context.Context, req *etcdserverpb.MemberListRequest) (*etcdserverpb.MemberListResponse, error) {
	switch {
	case p.hangs:
		<-ctx.Done()
		return nil, ctx.Err()
	case p.err != nil:
		return nil, p.err
	case req.Linearizable && p.noQuorum:
		return nil, rpctypes.ErrGRPCNoLeader
	}
	resp := &etcdserverpb.MemberListResponse{Header: &etcdserverpb.ResponseHeader{ClusterId: p.cluster, RaftTerm: p.term}}
	for word := range strings.FieldsSeq(p.members) {
		name, peer, _ := strings.Cut(word, "=")
		if strings.Contains(name, "://") {
			name, peer = "", name
		}
		resp.Members = append(resp.Members, &etcdserverpb.Member{Name: name, PeerURLs: strings.Fields(peer)})
	}
	return resp, nil
}

// serve keeps the port of a pod that is down too, so that nothing else can answer there.
func (p pod) serve(t *testing.T, opts ...grpc.ServerOption) int32 {
	listener, err := net.Listen("tcp", loopback+":0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	if p.members == "" && p.err == nil && !p.hangs {
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				_ = conn.Close()
			}
		}()
	} else {
		server := grpc.NewServer(opts...)
		etcdserverpb.RegisterClusterServer(server, p)
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(server.Stop)
	}
	return int32(listener.Addr().(*net.TCPAddr).Port)
}

func (p pod) subset(ports ...corev1.EndpointPort) corev1.EndpointSubset {
	addr := corev1.EndpointAddress{IP: loopback, Hostname: p.hostname}
	if p.target != "" {
		addr.TargetRef = &corev1.ObjectReference{Kind: "Pod", Name: p.target}
	}
	if p.notReady {
		return corev1.EndpointSubset{NotReadyAddresses: []corev1.EndpointAddress{addr}, Ports: ports}
	}
	return corev1.EndpointSubset{Addresses: []corev1.EndpointAddress{addr}, Ports: ports}
}

func meta(name, app string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: "db", Name: name, Labels: map[string]string{"app": app}}
}

func endpointsOf(subsets ...corev1.EndpointSubset) *corev1.Endpoints {
	return &corev1.Endpoints{ObjectMeta: meta("peers", "etcd"), Subsets: subsets}
}

func forbid(client *fake.Clientset, resource string) {
	client.PrependReactor("*", resource, func(clienttesting.Action) (bool, runtime.Object, error) {
		return true, nil, apierrors.NewForbidden(corev1.Resource(resource), "", errors.New("no rule allows it"))
	})
}

// outcome is a count and its source, or else words of an error. says is also looked for in the evidence.
type outcome struct {
	replicas int
	source   replicas.Source
	says     string
}

func (want outcome) check(t *testing.T, got replicas.Result, err error) {
	t.Helper()
	if (err != nil) != (want.source == "") || got.Replicas != want.replicas || got.Source != want.source || !strings.Contains(fmt.Sprint(got, err), want.says) {
		t.Errorf("got %+v and the error %v, want %+v", got, err, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
