package agentapi

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// releaseHeader is how a gateway tells members its release. A probe's body is a bare number, and has no room for that.
const releaseHeader = "Etcdpivot-Release"

type introduced struct {
	next    http.RoundTripper
	release string
}

func (i introduced) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set(releaseHeader, i.release)
	return i.next.RoundTrip(r)
}

// WithRelease returns a connection whose calls name this release.
func WithRelease(conn rpc.Conn) rpc.Conn {
	text, _ := json.Marshal(state.Release{Version: version.Version, Level: state.CurrentLevel})
	conn.Transport = introduced{conn.Transport, string(text)}
	return conn
}

// ReleaseOf returns the caller's release, which is zero for the first.
func ReleaseOf(r *http.Request) (release state.Release) {
	_ = json.Unmarshal([]byte(r.Header.Get(releaseHeader)), &release)
	return release
}

// aliases are the other paths on which the previous release sends three calls.
var aliases = map[string]string{"/v1/amend": string(Change), "/v1/share": string(ShareState), "/v1/refound": string(BeginRestore)}

// WithAliases serves those paths as the calls that they are.
func WithAliases(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = cmp.Or(aliases[r.URL.Path], r.URL.Path)
		next.ServeHTTP(w, r)
	})
}

// leveled are the calls whose sender goes on to hold or write the cluster state.
var leveled = []string{string(Report), string(Announce), string(Change), string(BeginRestore), string(Knock), string(Enrol)}

// CheckLevel refuses such a call from a release that could drop part of the state.
func CheckLevel(r *http.Request, own state.Level) error {
	if !slices.Contains(leveled, r.URL.Path) {
		return nil
	}
	var sender struct {
		Leading bool        `json:"leading"`
		Level   state.Level `json:"understands"`
	}
	if err := rpc.Peek(r, &sender); err != nil {
		return err
	}
	// Only a leader writes a state from reports. Any release may read one, or an old founder would take the cluster for absent.
	if r.URL.Path == string(Report) && !sender.Leading {
		return nil
	}
	return own.Admits("this etcdpivot", sender.Level)
}
