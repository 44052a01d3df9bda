package rpc

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"time"
)

// Upload is the path of a call whose request is a named stream of any size.
type Upload string

// Send makes the call.
func (u Upload) Send(ctx context.Context, conn Conn, name string, size int64, content io.Reader) error {
	r, err := http.NewRequestWithContext(ctx, http.MethodPut, conn.URL+string(u)+"/"+url.PathEscape(name), io.NopCloser(content))
	if err != nil {
		return err
	}
	// A refusal comes before the first byte is sent.
	r.ContentLength, r.Header["Expect"] = size, []string{"100-continue"}
	resp, err := conn.Transport.RoundTrip(r)
	if err != nil {
		return err
	}
	if resp.StatusCode != http.StatusOK {
		return readError(resp)
	}
	return resp.Body.Close()
}

// Handle serves the call with fn, and cuts off a sender that stalls for that long.
func (u Upload) Handle(mux *http.ServeMux, stall time.Duration, fn func(name string, size int64, content io.Reader) error) {
	mux.HandleFunc("PUT "+string(u)+"/{name}", func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.SetWriteDeadline(time.Time{})
		if err := fn(r.PathValue("name"), r.ContentLength, pacedReader{r.Body, control, stall}); err != nil {
			WriteError(w, err)
		}
	})
}

type pacedReader struct {
	io.Reader
	control *http.ResponseController
	stall   time.Duration
}

func (r pacedReader) Read(p []byte) (int, error) {
	_ = r.control.SetReadDeadline(time.Now().Add(r.stall))
	return r.Reader.Read(p)
}
