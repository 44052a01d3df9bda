package objects

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Plan says what becomes of each selected key. It holds no object, so that a whole cluster needs little memory.
type Plan struct {
	// Selected counts the keys, whatever becomes of them.
	Selected int
	// Derived and Transient count the skipped objects by kind.
	Derived, Transient map[string]int
	// Bookkeeping counts the skipped keys that are known to be no objects.
	Bookkeeping int
	// Finished has the keys of the skipped Jobs and Pods that had run to their end.
	Finished []string
	// Unreadable has an error for each key whose object is missing from the output, or may be.
	Unreadable []error
	// Notes say what one apply cannot do.
	Notes []string
	// Deletions are those under way that touch the selection.
	Deletions []Deletion

	backup    Backup
	selection Selection
	clusters  clusters
	output    []entry
	// definitions has the keys of those that the custom resources in the output need.
	definitions map[string]bool
	// clusterScoped has the directories that are known to hold nothing of any namespace.
	clusterScoped map[string]bool
}

// entry is one object of the output.
type entry struct {
	key  string
	rank int
}

// NewPlan reads the selected objects. The backup must have the keys that the selection needs.
func NewPlan(ctx context.Context, b Backup, selection Selection) (*Plan, error) {
	p := &Plan{
		Derived: map[string]int{}, Transient: map[string]int{},
		backup: b, selection: selection, clusters: findClusters(b),
		definitions: map[string]bool{}, clusterScoped: map[string]bool{},
	}
	for _, key := range selection.Pick(b.Keys()) {
		kv, err := b.Get(key)
		if err = cmp.Or(context.Cause(ctx), err); err != nil {
			return nil, err
		}
		if err := p.add(kv); err != nil {
			p.Unreadable = append(p.Unreadable, fmt.Errorf("%q %w", key, err))
		}
	}
	slices.SortStableFunc(p.output, func(a, b entry) int { return a.rank - b.rank })
	p.findEnclosingDeletions()
	p.noteDefinitions()
	p.noteRoots()
	return p, nil
}

func (p *Plan) add(kv *mvccpb.KeyValue) error {
	key, named := string(kv.Key), p.selection.named()
	c, inCluster := p.clusters.of(key)
	if isBookkeeping(c, inCluster, key) {
		p.Selected++
		if named {
			return errNoObject
		}
		p.Bookkeeping++
		return nil
	}
	e, err := openEnvelope(kv.Value)
	// Another program's key can look like one of the namespace.
	foreign := err != nil && !inCluster && !named && p.selection.Prefix == "" && !bytes.HasPrefix(kv.Value, []byte("k8s"))
	if foreign || err == nil && !p.selection.holds(e) {
		return nil
	}
	p.Selected++
	if err != nil {
		return err
	}
	if e.Namespace == "" {
		dir, _ := c.split(key)
		p.clusterScoped[c.key(dir)] = true
	}
	place := placeOf(currentKind(e.GroupVersionKind()))
	asked := named || kinds[place].fate != wanted && p.selection.asksForKindOf(c, key)
	if !asked && p.skip(kinds[place].fate, key, e.Kind) {
		return nil
	}
	o, err := prepare(key, e, c)
	if err != nil || !asked && p.skip(o.fate, key, e.Kind) {
		return err
	}
	if !p.keepDespiteDeletion(c, kv, e) {
		return nil
	}
	if o.flaw == nil {
		p.print(o, place)
	}
	return o.flaw
}

// skip records an object that is not wanted, and reports whether it is such.
func (p *Plan) skip(f fate, key, kind string) bool {
	switch f {
	case derived:
		p.Derived[kind]++
	case transient:
		p.Transient[kind]++
	case finished:
		p.Finished = append(p.Finished, key)
	}
	return f != wanted
}

func (p *Plan) print(o *object, place int) {
	rank := 2 * place
	if !o.early {
		rank++
	}
	if o.fate == finished {
		o.note("had finished, and runs again if you apply it.")
	}
	if o.definition != "" {
		p.definitions[o.definition] = true
	}
	p.output, p.Notes = append(p.output, entry{o.key, rank}), append(p.Notes, o.notes...)
}

// noteDefinitions warns of the one thing that no order can solve: kubectl looks up every kind before it applies anything.
func (p *Plan) noteDefinitions() {
	if slices.ContainsFunc(p.output, func(e entry) bool { return p.definitions[e.key] }) {
		p.Notes = append(p.Notes, "the output has custom resources and their definitions, and kubectl cannot create both in one run. "+
			`If it says "ensure CRDs are installed first", apply the output again.`)
	}
}

// noteRoots warns if the objects of two clusters would be applied to one.
func (p *Plan) noteRoots() {
	roots := map[string]bool{}
	for _, e := range p.output {
		c, _ := p.clusters.of(e.key)
		roots[c.root] = true
	}
	if len(roots) > 1 {
		p.Notes = append(p.Notes, fmt.Sprintf("the output mixes the objects below %q; choose one of them with --prefix.", slices.Sorted(maps.Keys(roots))))
	}
}

// Keys returns those of the output, in its order.
func (p *Plan) Keys() []string {
	keys := make([]string, len(p.output))
	for i, e := range p.output {
		keys[i] = e.key
	}
	return keys
}

// Each visits the manifests in the order in which they are to be applied. It reads each object again.
func (p *Plan) Each(visit func(*unstructured.Unstructured) error) error {
	for _, next := range p.output {
		manifest, err := p.manifest(next.key)
		if err == nil {
			err = visit(manifest)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *Plan) manifest(key string) (*unstructured.Unstructured, error) {
	e, _, found := readEnvelope(p.backup, key)
	if !found {
		return nil, fmt.Errorf("%q cannot be read a second time; check the disk", key)
	}
	c, _ := p.clusters.of(key)
	o, err := prepare(key, e, c)
	if err != nil {
		return nil, fmt.Errorf("%q %w", key, err)
	}
	return o.manifest()
}
