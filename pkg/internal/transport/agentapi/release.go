package agentapi

import (
	"encoding/json"
	"net/http"

	"github.com/etcdpivot/etcdpivot/pkg/internal/state"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
	"github.com/etcdpivot/etcdpivot/pkg/internal/version"
)

// releaseHeader is how a gateway tells members its release. The first release's probe has no room for that in its body.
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
	text, _ := json.Marshal(state.Release{Version: version.Version, Understands: state.Understood()})
	conn.Transport = introduced{conn.Transport, string(text)}
	return conn
}

// ReleaseOf returns the caller's release, which is zero for the first.
func ReleaseOf(r *http.Request) (release state.Release) {
	_ = json.Unmarshal([]byte(r.Header.Get(releaseHeader)), &release)
	return release
}
