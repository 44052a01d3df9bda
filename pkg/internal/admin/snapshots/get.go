package snapshots

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/etcdpivot/etcdpivot/pkg/internal/admin"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/archive"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/dbfile"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/objects"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// Selection names keys of a backup.
type Selection = objects.Selection

// ListKeys returns the selected keys of a backup. It needs no cluster.
func ListKeys(ctx context.Context, t admin.Target, source Source, selection Selection) (keys []string, err error) {
	b := &browser{source: source, filter: archive.Filter{Match: selection.MayHold(), KeysOnly: true}}
	defer b.close()
	_, err = b.viewSource(ctx, t, func(index dbfile.Index) error {
		keys = selection.Pick(index.Keys())
		return context.Cause(ctx)
	})
	return keys, err
}

// ReadValue returns the stored bytes of one key of a backup.
func ReadValue(ctx context.Context, t admin.Target, source Source, key string) ([]byte, error) {
	b := &browser{source: source, filter: archive.Filter{Match: Selection{Keys: []string{key}}.MayHold()}}
	defer b.close()
	var kv *mvccpb.KeyValue
	point, err := b.viewSource(ctx, t, func(index dbfile.Index) (err error) {
		kv, err = index.Get(key)
		return cmp.Or(context.Cause(ctx), err)
	})
	if err == nil && kv == nil {
		err = missingKeys(point, []string{key})
	}
	return kv.GetValue(), err
}

// absent returns the keys that the index lacks.
func absent(index dbfile.Index, keys []string) (missing []string) {
	for _, key := range keys {
		if _, found := slices.BinarySearch(index.Keys(), key); !found {
			missing = append(missing, key)
		}
	}
	return missing
}

func missingKeys(point dbfile.Contents, missing []string) error {
	return fail.Failed.Errorf(`revision %d has no key %s; "etcdpivot snapshot keys" lists those that it has`,
		point.Revision, strings.Join(missing, ", "))
}

// DescribeReplay says which point of an archive has been reached, and how that was checked.
func DescribeReplay(c dbfile.Contents) string {
	text := fmt.Sprintf("The archive gives %d keys at revision %d, of %s.", c.Keys, c.Revision, c.Replayed.Time.Format("2006-01-02T15:04:05.000Z07:00"))
	if c.Replayed.Confirmed > 0 {
		text += fmt.Sprintf(" The replay matches the live cluster's hash of revision %d.", c.Replayed.Confirmed)
	}
	return text
}

// ReadObjects visits the manifests that bring the selected objects back, in the order in which they are to be applied.
// It visits all that it can, and fails at the end if the output is not whole.
func ReadObjects(ctx context.Context, t admin.Target, source Source, selection Selection, visit func(*unstructured.Unstructured) error) error {
	b := &browser{source: source, filter: archive.Filter{Match: selection.Needs()}}
	defer b.close()
	var plan *objects.Plan
	var present, missing []string
	point, err := b.viewSource(ctx, t, func(index dbfile.Index) (err error) {
		present, missing = index.Keys(), absent(index, selection.Keys)
		if plan, err = objects.NewPlan(ctx, index, selection); err != nil {
			return err
		}
		return plan.Each(func(manifest *unstructured.Unstructured) error { return cmp.Or(context.Cause(ctx), visit(manifest)) })
	})
	if err != nil {
		return err
	}
	reportPlan(t.Report, plan)
	earlier := history{t, b, point}
	earlier.warnOfDeletions(ctx, plan.Deletions)
	partial := slices.ContainsFunc(plan.Deletions, func(d objects.Deletion) bool { return d.Enclosing })
	if !partial && len(selection.Keys) == 0 {
		earlier.warnOfSweep(ctx, selection, present, plan.Keys())
	}

	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case len(missing) > 0:
		return missingKeys(point, missing)
	case len(plan.Unreadable) > 0:
		return fail.Failed.Errorf("the output lacks the values that could not be decoded (%d); -o raw prints the bytes of one",
			len(plan.Unreadable))
	case partial:
		return fail.Failed.Errorf("the output lacks what had been deleted by that point; choose an earlier one")
	case plan.Selected == 0:
		return fail.Failed.Errorf(`no key matches at that point; try an earlier one, or see "etcdpivot snapshot keys"`)
	case len(plan.Deletions) > 0 && len(plan.Keys()) == 0:
		return fail.Failed.Errorf("every object that matches was being deleted at that point; choose an earlier one")
	}
	return nil
}

func reportPlan(report admin.Reporter, plan *objects.Plan) {
	if total, kinds := countKinds(plan.Derived); total > 0 {
		report.Progress(fmt.Sprintf("Skipped the objects that a controller owns and Kubernetes makes again (%d): %s. Name a key to get one.",
			total, kinds))
	}
	if total, kinds := countKinds(plan.Transient); total > 0 {
		report.Progress(fmt.Sprintf("Skipped the records of what was happening then (%d): %s.", total, kinds))
	}
	if plan.Bookkeeping > 0 {
		report.Progress(fmt.Sprintf("Skipped the keys that kube-apiserver and etcdpivot keep for themselves (%d).", plan.Bookkeeping))
	}
	for _, key := range plan.Finished {
		report.Progress(fmt.Sprintf("Skipped %q, which had finished and would run again.", key))
	}
	for _, note := range plan.Notes {
		report.Warn(note)
	}
	for _, err := range plan.Unreadable {
		report.Warn(err.Error() + ".")
	}
}

func countKinds(counts map[string]int) (total int, text string) {
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		total += counts[kind]
		parts = append(parts, fmt.Sprint(counts[kind], " ", kind))
	}
	return total, strings.Join(parts, ", ")
}
