package admin

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/etcdpivot/etcdpivot/pkg/internal/backup"
	"github.com/etcdpivot/etcdpivot/pkg/internal/backup/objects"
	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

// Selection names keys of a backup: one by one, or all that match the other fields.
type Selection struct {
	Keys   []string
	Prefix string
	// Namespace selects that Kubernetes namespace, and what is in it.
	Namespace string
}

// passes returns the tests for a key, in the order of the output. A namespace has to be applied before its objects.
func (s Selection) passes() []func(key []byte) bool {
	prefixed := func(key []byte) bool { return bytes.HasPrefix(key, []byte(s.Prefix)) }
	switch {
	case len(s.Keys) > 0:
		return []func([]byte) bool{func(key []byte) bool { return slices.Contains(s.Keys, string(key)) }}
	case s.Namespace == "":
		return []func([]byte) bool{prefixed}
	}
	return []func([]byte) bool{
		func(key []byte) bool {
			return prefixed(key) && bytes.HasSuffix(key, []byte("/namespaces/"+s.Namespace))
		},
		// A key ends in the resource, the namespace and the name.
		func(key []byte) bool {
			parts := strings.Split(string(key), "/")
			return prefixed(key) && len(parts) > 4 && parts[len(parts)-2] == s.Namespace
		},
	}
}

// ReadKeys visits the selected keys of a backup. It needs no cluster. A key that is named and absent is an error.
func ReadKeys(ctx context.Context, t Target, source Source, selection Selection, visit func(*mvccpb.KeyValue) error) error {
	source.Open.Neighbours, source.Open.Quota = t.localNeighbours()
	snapshot, err := t.open(ctx, source)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	if snapshot.Replayed != nil {
		t.Report.Progress(DescribeReplay(snapshot.Contents))
	}
	missing := slices.Clone(selection.Keys)
	for _, match := range selection.passes() {
		if err := snapshot.Each(match, func(kv *mvccpb.KeyValue) error {
			missing = slices.DeleteFunc(missing, func(key string) bool { return key == string(kv.Key) })
			return errors.Join(context.Cause(ctx), visit(kv))
		}); err != nil {
			return err
		}
	}
	if len(missing) > 0 {
		return fail.Failed.Errorf(`revision %d has no key %s; "etcdpivot snapshot keys" lists those that it has`, snapshot.Revision, strings.Join(missing, ", "))
	}
	return nil
}

// DescribeReplay says which point of an archive has been reached, and how that was checked.
func DescribeReplay(c backup.Contents) string {
	text := fmt.Sprintf("The archive gives %d keys at revision %d, of %s.", c.Keys, c.Revision, c.Replayed.Time.Format("2006-01-02T15:04:05.000Z07:00"))
	if c.Replayed.Confirmed > 0 {
		text += fmt.Sprintf(" The replay matches the live cluster's hash of revision %d.", c.Replayed.Confirmed)
	}
	return text
}

// ReadObjects is ReadKeys for Kubernetes objects. Unless keys are named, it leaves out those that would come back by themselves.
// It goes on past a value that it cannot decode, and fails at the end if one was named or is encrypted.
func ReadObjects(ctx context.Context, t Target, source Source, selection Selection, visit func(objects.Object) error) error {
	var found, controlled, unread int
	named := len(selection.Keys) > 0
	err := ReadKeys(ctx, t, source, selection, func(kv *mvccpb.KeyValue) error {
		o, err := objects.Decode(kv.Value)
		switch found++; {
		case err != nil:
			if t.Report.Warn(fmt.Sprintf("%q %v. -o raw prints its bytes.", kv.Key, err)); named || errors.Is(err, objects.ErrEncrypted) {
				unread++
			}
		case selection.Namespace != "" && (o.GetKind() == "Event" || o.GetKind() != "Namespace" && o.GetNamespace() != selection.Namespace):
		case o.Controlled && !named:
			controlled++
		default:
			return visit(o)
		}
		return nil
	})
	if controlled > 0 {
		t.Report.Progress(fmt.Sprintf("Skipped the objects that a controller owns (%d), because it makes them again. Name a key to get one.", controlled))
	}
	switch {
	case err != nil:
		return err
	case found == 0:
		return fail.Failed.Errorf(`no key matches at that point; try an earlier one, or see "etcdpivot snapshot keys"`)
	case unread > 0:
		return fail.Failed.Errorf("the output lacks the values that could not be decoded (%d)", unread)
	}
	return nil
}
