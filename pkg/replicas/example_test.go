package replicas_test

import (
	"context"
	"fmt"
	"log"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"

	"github.com/etcdpivot/etcdpivot/pkg/replicas"
)

func Example() {
	// The StatefulSet was deleted, and two of its three claims remain.
	app := map[string]string{"app": "etcd"}
	client := fake.NewSimpleClientset(
		&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "db", Name: "data-etcd-0", Labels: app}},
		&corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "db", Name: "data-etcd-2", Labels: app}},
	)

	set := replicas.StatefulSet{Namespace: "db", Name: "etcd", Service: "etcd", Selector: "app=etcd"}
	result, err := replicas.OfStatefulSet(context.Background(), client.CoreV1(), set)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Replicas, result.Source)
	// Output: 3 Volumes
}
