package agentapi

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"reflect"
	"testing"
	"time"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
)

func TestThePreviousReleaseGetsBothItsListsFromTheOne(t *testing.T) {
	from, used := netip.MustParseAddr("10.0.0.11"), time.Unix(1e9, 0).UTC()
	seen := func(name string, lastUsed time.Time) state.Sighting {
		return state.Sighting{Certificate: state.Certificate{Name: name, Issuer: "cp-1"}, LastUsed: lastUsed}
	}
	mux := http.NewServeMux()
	HandleClients(mux, func(context.Context) []state.Client {
		return []state.Client{
			{Sighting: seen("kube-apiserver", used), Connections: []netip.Addr{from}, Unrecorded: true},
			{Sighting: seen("disconnected", used)},
			{Sighting: seen("only issued", time.Time{})},
		}
	})
	answers(t, mux, "/v2/sightings", []state.Sighting{seen("disconnected", used), seen("only issued", time.Time{})})
	answers(t, mux, "/v1/consumers", []state.Consumer{
		{Name: "kube-apiserver", Issuer: "cp-1", From: from},
		{Name: "only issued", Issuer: "cp-1"},
	})
}

func answers[Reply any](t *testing.T, mux *http.ServeMux, path string, want Reply) {
	t.Helper()
	reply := httptest.NewRecorder()
	mux.ServeHTTP(reply, httptest.NewRequest(http.MethodPost, path, nil))
	var got Reply
	if err := json.Unmarshal(reply.Body.Bytes(), &got); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("%s gave %s (%v)", path, reply.Body, err)
	}
}
