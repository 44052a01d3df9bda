package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
	"github.com/etcdpivot/etcdpivot/pkg/internal/transport/rpc"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const echo rpc.Method[string, string] = "/echo"

// direct serves calls without a network, so that they can run on synctest's clock.
type direct struct{ http.Handler }

func (d direct) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	d.ServeHTTP(w, r)
	return w.Result(), nil
}

func serve(fn func(string) (string, error)) rpc.Conn {
	mux := http.NewServeMux()
	echo.Handle(mux, func(_ context.Context, req string) (string, error) { return fn(req) })
	return rpc.Conn{Transport: direct{mux}}
}

func TestErrorsKeepKindAndTextAndAreNotRetried(t *testing.T) {
	for _, kind := range []fail.Kind{fail.Failed, fail.Invalid, fail.Unsafe, fail.Denied, fail.Stale, fail.NotYet} {
		var calls int
		err := echo.Send(t.Context(), serve(func(req string) (string, error) {
			calls++
			return "", fmt.Errorf("%s: %w", req, kind.Errorf("no"))
		}), "cp-1")
		if !kind.Is(err) || err.Error() != "cp-1: no" || calls != 1 {
			t.Errorf("%s: got %s %q after %d calls", kind, fail.KindOf(err), err, calls)
		}
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	for header, want := range map[string]time.Duration{"7": 7 * time.Second, "0": time.Second, "": time.Second, "soon": time.Second} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			conn := rpc.Conn{Transport: direct{http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if time.Since(start) == 0 {
					w.Header().Set("Retry-After", header)
					w.WriteHeader(http.StatusTooManyRequests)
				}
				_, _ = io.Copy(w, r.Body)
			})}}
			got, err := echo.Call(t.Context(), conn, "again")
			if waited := time.Since(start); got != "again" || err != nil || waited < want || waited >= want+time.Second {
				t.Errorf("Retry-After %q: got %q, %v after %s", header, got, err, waited)
			}
		})
	}
}

func TestBusyUntilTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2900*time.Millisecond)
		defer cancel()
		var calls int
		err := echo.Send(ctx, serve(func(string) (string, error) { calls++; return "", fail.Busy.Errorf("shed") }), "")
		if !fail.Busy.Is(err) || calls != 3 {
			t.Errorf("got %v after %d calls", err, calls)
		}
	})
}

func TestBusyIsA429WithRetryAfter(t *testing.T) {
	w := httptest.NewRecorder()
	rpc.WriteError(w, fail.Busy.Errorf("shed"))
	if w.Code != http.StatusTooManyRequests || w.Header().Get("Retry-After") != "1" {
		t.Errorf("got %d %v", w.Code, w.Header())
	}
}

func TestBadCallsDoNotReachTheHandler(t *testing.T) {
	conn := serve(func(string) (string, error) { return "", errors.New("reached") })
	for _, tc := range []struct {
		err  error
		kind fail.Kind
		text string
	}{
		{echo.Send(t.Context(), conn, strings.Repeat("x", 1<<20-2)), fail.Failed, "reached"},
		{echo.Send(t.Context(), conn, strings.Repeat("x", 1<<20-1)), fail.Invalid, "too large"},
		{rpc.Method[int, string](echo).Send(t.Context(), conn, 1), fail.Invalid, "unreadable request"},
		{rpc.Method[string, string]("/newer").Send(t.Context(), conn, ""), fail.Failed, "404"},
	} {
		if !tc.kind.Is(tc.err) || !strings.Contains(tc.err.Error(), tc.text) {
			t.Errorf("got %v, want %s: %s", tc.err, tc.kind, tc.text)
		}
	}
}

func TestOversizedReplyIsNamed(t *testing.T) {
	err := echo.Send(t.Context(), serve(func(string) (string, error) { return strings.Repeat("x", 16<<20), nil }), "")
	if !strings.Contains(fmt.Sprint(err), "over 16 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestStreamThatFailsMidwayDoesNotLookWhole(t *testing.T) {
	mux := http.NewServeMux()
	echo.HandleStream(mux, func(_ context.Context, _ string, w http.ResponseWriter) error {
		fmt.Fprint(w, "half")
		return errors.Join(http.NewResponseController(w).Flush(), errors.New("the disk failed"))
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	body, err := echo.Open(t.Context(), rpc.Conn{Transport: server.Client().Transport, URL: server.URL}, "")
	if err != nil {
		t.Fatal(err)
	}
	defer body.Close()
	if got, err := io.ReadAll(body); string(got) != "half" || err == nil {
		t.Errorf("got %q, %v", got, err)
	}
}

// The receiver holds a lock that a restore needs, so a sender must not be able to keep it.
func TestStalledUploadIsCutOff(t *testing.T) {
	const upload rpc.Upload = "/upload"
	mux, ended := http.NewServeMux(), make(chan error, 1)
	upload.Handle(mux, 50*time.Millisecond, func(_ string, _ int64, content io.Reader) error {
		_, err := io.Copy(io.Discard, content)
		ended <- err
		return err
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", server.Listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "PUT /upload/name HTTP/1.1\r\nHost: agent\r\nContent-Length: 100\r\n\r\nthe start")
	select {
	case err := <-ended:
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("the upload ended with %v", err)
		}
	case <-time.After(30 * time.Second):
		t.Error("the receiver still waits")
	}
}

func TestOnlyARepeatableCallIsSentAgainWhenItsConnectionDies(t *testing.T) {
	var taken atomic.Int32
	mux := http.NewServeMux()
	echo.Handle(mux, func(_ context.Context, req string) (string, error) {
		if req == "cut" && taken.Add(1) == 1 {
			panic(http.ErrAbortHandler)
		}
		return req, nil
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	conn := rpc.Conn{Transport: server.Client().Transport, URL: server.URL}
	cut := func(call func(context.Context, rpc.Conn, string) (string, error)) (int32, error) {
		taken.Store(0)
		// net/http repeats a request only on a connection that it has used before.
		_, err := call(t.Context(), conn, "open")
		if err == nil {
			_, err = call(t.Context(), conn, "cut")
		}
		return taken.Load(), err
	}
	if times, err := cut(echo.Call); times != 2 || err != nil {
		t.Errorf("a Method was taken %d times: %v", times, err)
	}
	if times, err := cut(rpc.Once[string, string](echo).Call); times != 1 || !errors.Is(err, rpc.ErrNoReply) {
		t.Errorf("a Once was taken %d times: %v", times, err)
	}
}

func TestACallMayWorkForLongerThanTheWriteTimeout(t *testing.T) {
	const writeTimeout = time.Second
	mux := http.NewServeMux()
	echo.Handle(mux, func(_ context.Context, req string) (string, error) {
		time.Sleep(writeTimeout + writeTimeout/10)
		return req, nil
	})
	server := httptest.NewUnstartedServer(mux)
	server.Config.WriteTimeout = writeTimeout
	server.Start()
	defer server.Close()
	reply, err := echo.Call(t.Context(), rpc.Conn{Transport: server.Client().Transport, URL: server.URL}, "slow")
	if reply != "slow" || err != nil {
		t.Errorf("got %q, %v", reply, err)
	}
}
