package hostetcd_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"k8s.io/client-go/kubernetes/fake"

	"github.com/etcdpivot/etcdpivot/pkg/hostetcd"
)

func Example() {
	ctx := context.Background()
	client := fake.NewSimpleClientset() // or hostetcd.NewClient(restConfig)
	publisher := hostetcd.New(client, hostetcd.Config{Namespace: "kube-system", Name: "host-etcd", Cluster: "prod", Port: 2379})

	// Call Sync again whenever the members change, or Watch reports an edit.
	nodes := []hostetcd.Member{{ID: 0x8e9e, Name: "cp-1", Address: netip.MustParseAddr("10.0.0.11")}}
	if err := publisher.Sync(ctx, hostetcd.Members{Serving: nodes, Nodes: nodes}); err != nil {
		log.Fatal(err)
	}
	if err := publisher.Withdraw(ctx); err != nil {
		log.Fatal(err)
	}

	for _, action := range client.Actions() {
		if action.GetVerb() != "get" {
			fmt.Println(action.GetVerb(), action.GetResource().Resource)
		}
	}
	// Output:
	// create services
	// create endpoints
	// create endpointslices
	// create configmaps
	// delete configmaps
	// delete endpointslices
	// delete endpoints
	// update services
	// delete services
}
