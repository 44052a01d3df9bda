package objects

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const (
	configMap = "{apiVersion: v1, kind: ConfigMap, " + inShop + "}"
	shop      = "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"
	deleting  = `deletionTimestamp: "2025-01-15T06:00:30Z"`
)

func TestANamespaceIsFoundBelowAnyRoot(t *testing.T) {
	for _, root := range []string{"/registry/", "/", "/kubernetes.io/", "/a/b/c/"} {
		p := stored{
			root + "namespaces/shop":           shop,
			root + "configmaps/shop/x":         configMap,
			root + "configmaps/shopping/x":     "damaged",
			root + "services/specs/shop/x":     "{apiVersion: v1, kind: Service, " + inShop + ", spec: {selector: {a: b}}}",
			root + "services/endpoints/shop/x": "{apiVersion: v1, kind: Endpoints, " + inShop + "}",
			root + "example.test/shop/x":       "{apiVersion: example.test/v1, kind: Shop, metadata: {name: x}}",
		}.plan(t, Selection{Namespace: "shop"})
		equal(t, "the output", p.Keys(), root+"namespaces/shop", root+"configmaps/shop/x", root+"services/specs/shop/x")
		equal(t, "the errors", p.Unreadable)
	}
}

func TestTwoClustersInOneEtcdAreNotMixedSilently(t *testing.T) {
	s := stored{"/one/namespaces/shop": shop, "/two/namespaces/shop": shop, "/app/locks/shop/x": "held"}
	if p := s.plan(t, Selection{Namespace: "shop"}); len(p.Notes) != 1 || !strings.Contains(p.Notes[0], `["/one/" "/two/"]`) || len(p.Unreadable) > 0 {
		t.Errorf("the notes are %q, and the errors %v", p.Notes, p.Unreadable)
	}
	equal(t, "the output", s.plan(t, Selection{Namespace: "shop", Prefix: "/two/"}).Keys(), "/two/namespaces/shop")
}

func TestKeysThatAreNoObjectsAreSkippedUnlessNamed(t *testing.T) {
	s := stored{
		"ranges/serviceips":       "{apiVersion: v1, kind: RangeAllocation}",
		"masterleases/10.0.0.1":   "{apiVersion: v1, kind: Endpoints}",
		"/etcdpivot/compacted":    "7",
		"compact_rev_key":         "7",
		"configmaps/ranges/x":     "{apiVersion: v1, kind: ConfigMap, metadata: {name: x, namespace: ranges}}",
		"peerserverleases/server": "k8s:enc:kms:v2:",
	}
	p := s.plan(t, Selection{})
	equal(t, "the output", p.Keys(), "/registry/configmaps/ranges/x")
	equal(t, "the skipped and the unreadable", []int{p.Bookkeeping, len(p.Unreadable)}, 5, 0)
	if p := s.plan(t, Selection{Keys: []string{"compact_rev_key"}}); len(p.Unreadable) != 1 {
		t.Errorf("a named key gives %v", p.Unreadable)
	}
}

func TestEventsArePrintedOnlyForTheirOwnPrefix(t *testing.T) {
	s := stored{"events/shop/x": "{apiVersion: v1, kind: Event, " + inShop + "}"}
	equal(t, "the cluster", s.plan(t, everything).Keys())
	equal(t, "the namespace", s.plan(t, Selection{Namespace: "shop"}).Keys())
	equal(t, "the events", s.plan(t, Selection{Prefix: "/registry/events/"}).Keys(), "/registry/events/shop/x")
}

// describe lists the deletions, with a star for those that make the output partial.
func describe(deletions []Deletion) (all []string) {
	for _, d := range deletions {
		all = append(all, strings.TrimPrefix(d.Key, "/registry/")+map[bool]string{true: "*"}[d.Enclosing])
	}
	return all
}

func TestANamespacesDeletionTouchesWhatCouldHaveBeenInIt(t *testing.T) {
	s := stored{
		"namespaces/shop":      "{apiVersion: v1, kind: Namespace, metadata: {name: shop, " + deleting + "}}",
		"secrets/shop/held":    "{apiVersion: v1, kind: Secret, metadata: {name: held, namespace: shop, " + deleting + "}}",
		"configmaps/shopper/x": "{apiVersion: v1, kind: ConfigMap, metadata: {name: x, namespace: shopper}}",
		"clusterroles/x":       "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole}",
	}
	for _, touched := range []Selection{
		{Namespace: "shop"}, everything, {Prefix: "/"}, {Prefix: "/registry/namespaces/"}, {Prefix: "/registry/configmaps/"},
		{Prefix: "/registry/services/specs/shop/"}, {Keys: []string{"/registry/configmaps/shop/gone"}},
	} {
		equal(t, fmt.Sprint(touched), describe(s.plan(t, touched).Deletions), "namespaces/shop*")
	}
	for _, apart := range []Selection{
		{Namespace: "shopper"}, {Prefix: "/registry/configmaps/shopper/"}, {Prefix: "/registry/clusterroles/"}, {Prefix: "/other/"},
	} {
		equal(t, fmt.Sprint(apart), describe(s.plan(t, apart).Deletions))
	}
	equal(t, "what is left", s.plan(t, Selection{Namespace: "shop"}).Keys(), "/registry/namespaces/shop", "/registry/secrets/shop/held")
}

func TestADefinitionsDeletionTouchesItsResources(t *testing.T) {
	const key = definitionsDir + "/jars.pantry.test"
	s := with(jars("[{name: v1alpha1, served: true, storage: true}]", ""), jarKey, jar)
	s[key] = strings.Replace(s[key], "metadata: {", "metadata: {"+deleting+", ", 1)
	equal(t, "its resources", describe(s.plan(t, Selection{Prefix: "/registry/pantry.test/"}).Deletions), key+"*")
	equal(t, "a namespace that has one", describe(s.plan(t, Selection{Namespace: "shop"}).Deletions), key+"*")
	equal(t, "one that may have had one", describe(s.plan(t, Selection{Namespace: "other"}).Deletions), key)
	equal(t, "another kind", describe(s.plan(t, Selection{Prefix: "/registry/secrets/"}).Deletions))
}

func TestAnObjectThatWasBeingDeletedStaysAwayUnlessNamed(t *testing.T) {
	const key = "/registry/pods/shop/x"
	s := stored{
		"namespaces/shop": shop,
		key:               "{apiVersion: v1, kind: Pod, metadata: {name: x, namespace: shop, deletionGracePeriodSeconds: 30, " + deleting + "}}",
		"pods/shop/owned": "{apiVersion: v1, kind: Pod, " + strings.Replace(ownedBy("batch/v1", "Job"), "{", "{"+deleting+", ", 1) + "}",
	}
	p := s.plan(t, Selection{Namespace: "shop"})
	equal(t, "the output", p.Keys(), "/registry/namespaces/shop")
	equal(t, "the deletions", p.Deletions, Deletion{Key: key, Began: time.Date(2025, 1, 15, 6, 0, 0, 0, time.UTC), Revision: 7, Skipped: true})
	equal(t, "the named output", s.plan(t, Selection{Keys: []string{key}}).Keys(), key)
}
