package change

import (
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func fieldsOf(t *testing.T, text []byte) (fields map[string]any) {
	t.Helper()
	if err := json.Unmarshal(text, &fields); err != nil {
		t.Fatal(err)
	}
	return fields
}

// The previous release wrote the file, with every field of its request set.
func TestThePreviousReleasesRequestReadsAndIsSentWhole(t *testing.T) {
	theirs, err := os.ReadFile("testdata/b8659fa.json")
	if err != nil {
		t.Fatal(err)
	}
	var r Request
	if err := json.Unmarshal(theirs, &r); err != nil {
		t.Fatal(err)
	}
	ours, err := json.Marshal(r)
	if err != nil {
		t.Fatal(err)
	}
	got, want := fieldsOf(t, ours), fieldsOf(t, theirs)
	if got["understands"] == nil {
		t.Error("the request does not give its sender's level")
	}
	// The levels are those of this release.
	for _, fields := range []map[string]any{got, want} {
		delete(fields, "understands")
		delete(fields, "needs")
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	configure := slices.IndexFunc(r.Operations, func(op Operation) bool { return reflect.TypeOf(op) == reflect.TypeFor[Configure]() })
	if _, found := Find[Reissue](Of(r.Operations[configure:]...)); !found {
		t.Error("a bundle would be issued again before the config has added its node")
	}
}

func TestEveryOperationArrivesAlone(t *testing.T) {
	for _, known := range registrations {
		sent := Of(reflect.Zero(known.of).Interface().(Operation))
		var got Request
		text, err := json.Marshal(sent)
		if err == nil {
			err = json.Unmarshal(text, &got)
		}
		if err != nil || len(got.Operations) != 1 || reflect.TypeOf(got.Operations[0]) != known.of {
			t.Errorf("%s is sent as %s, and arrives as %+v: %v", known.of, text, got, err)
		}
	}
}

func TestAnUnknownOperationIsRefused(t *testing.T) {
	var r Request
	if err := json.Unmarshal([]byte(`{"defrag": true, "pause": "1h"}`), &r); err == nil || !strings.Contains(err.Error(), `"pause"`) {
		t.Errorf("it was read as %+v: %v", r, err)
	}
}

// Whoever could send one would let a machine in without a token.
func TestAnEnrolmentCannotBeSent(t *testing.T) {
	if text, err := json.Marshal(Of(Enrol{Name: "cp-4"})); err == nil {
		t.Errorf("it was sent as %s", text)
	}
	if slices.ContainsFunc(registrations, func(known registration) bool { return known.of == reflect.TypeFor[Enrol]() }) {
		t.Error("it would be read from a request")
	}
}
