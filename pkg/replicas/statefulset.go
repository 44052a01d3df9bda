package replicas

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// StatefulSet says where to find the resources of an etcd StatefulSet. The StatefulSet itself need not exist.
type StatefulSet struct {
	Namespace, Name string
	// Service names the Service whose Endpoints list the pods.
	Service string
	// Selector picks the PersistentVolumeClaims, as in "app=etcd".
	Selector string
	// TLS is nil for plain HTTP. Without a ServerName, a pod's certificate may
	// hold its IP address, or a cluster.local name of the pod or the Service.
	TLS *tls.Config
	// Port is etcd's client port on the pods. The default comes from the Service.
	Port uint16
	// Timeout bounds the wait for the pods, which are asked all at once. The default is 5 s.
	Timeout time.Duration
}

// OfStatefulSet returns the highest ordinal plus one. It gets the Service and its Endpoints,
// dials the pods' addresses, and lists PersistentVolumeClaims only if etcd does not answer.
func OfStatefulSet(ctx context.Context, core coreclient.CoreV1Interface, set StatefulSet) (Result, error) {
	if err := set.validate(); err != nil {
		return Result{}, fail.Invalid.Wrap(err)
	}
	pods, endpoints, err := set.readPods(ctx, core)
	if err != nil {
		return Result{}, err
	}
	list, notes, err := set.askEtcd(ctx, pods)
	if err != nil {
		return Result{}, err
	}
	members := Evidence{Source: MemberList, Notes: notes}
	for _, m := range list {
		members.add(set.placeMember(m, pods))
	}
	for _, name := range members.Ignored {
		members.Notes = append(members.Notes, fmt.Sprintf("the member %s is no pod of %s, and is not counted", name, set.Name))
	}
	switch {
	case members.Replicas > 0:
		return alone(members), nil
	case len(list) > 0:
		return Result{}, fmt.Errorf("etcd's members are %s, and none is a pod of the StatefulSet %s; check its name and the Service's", strings.Join(members.Ignored, ", "), set.Name)
	}
	volumes, err := set.readClaims(ctx, core)
	if err != nil {
		return Result{}, err
	}
	return largest(members, endpoints, volumes), nil
}

// validate rejects names that would match nothing, and so be mistaken for a count of 0.
func (s StatefulSet) validate() error {
	for _, field := range []struct {
		what, name string
		check      func(string) []string
	}{
		{"namespace", s.Namespace, validation.IsDNS1123Label},
		{"StatefulSet", s.Name, validation.IsDNS1123Subdomain},
		{"Service", s.Service, validation.IsDNS1123Label},
	} {
		if len(field.check(field.name)) > 0 {
			return fmt.Errorf("%q cannot name a %s; write its name alone, in lower-case letters, digits and hyphens", field.name, field.what)
		}
	}
	switch selector, err := labels.Parse(s.Selector); {
	case err != nil:
		return fmt.Errorf("the selector %q: %w; write labels such as app=etcd", s.Selector, err)
	case selector.Empty():
		return errors.New("an empty selector would pick every claim in the namespace; write labels such as app=etcd")
	case s.Timeout < 0:
		return fmt.Errorf("the time-out %s is negative; write one such as 5s", s.Timeout)
	}
	return nil
}

// implied is the ordinal plus one for a pod's name or DNS name, and 0 for any other, such as etcd-events-0.
func (s StatefulSet) implied(name string) int {
	rest, ours := strings.CutPrefix(name, s.Name+"-")
	digits, _, _ := strings.Cut(rest, ".")
	ordinal, err := strconv.ParseUint(digits, 10, 30)
	if !ours || err != nil || strconv.FormatUint(ordinal, 10) != digits {
		return 0
	}
	return int(ordinal) + 1
}

// placeMember falls back on the peer URLs: a member has no name until it has started, and need not have its pod's.
func (s StatefulSet) placeMember(m *etcdserverpb.Member, pods []pod) (name string, atLeast int) {
	if name = m.Name; name == "" {
		name = strings.Join(m.PeerURLs, ",")
	}
	atLeast = s.implied(m.Name)
	for _, peer := range m.PeerURLs {
		u, err := url.Parse(peer)
		if atLeast > 0 || err != nil {
			continue
		}
		atLeast = s.implied(u.Hostname())
		for _, p := range pods {
			if p.ip == u.Hostname() {
				atLeast = max(atLeast, s.implied(p.name))
			}
		}
	}
	return name, atLeast
}

func (s StatefulSet) readClaims(ctx context.Context, core coreclient.CoreV1Interface) (Evidence, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	claims, err := core.PersistentVolumeClaims(s.Namespace).List(ctx, metav1.ListOptions{LabelSelector: s.Selector})
	if err != nil {
		return Evidence{}, lookupFailed("list", "persistentvolumeclaims", s.Namespace, err)
	}
	volumes := Evidence{Source: Volumes}
	for _, claim := range claims.Items {
		// A claim is named TEMPLATE-POD, and the template's name was lost with the spec.
		atLeast := 0
		for rest, more := claim.Name, true; more && atLeast == 0; {
			_, rest, more = strings.Cut(rest, "-")
			atLeast = s.implied(rest)
		}
		volumes.add(claim.Name, atLeast)
	}
	return volumes, nil
}
