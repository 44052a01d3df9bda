// Package rpc carries typed JSON calls over HTTP, between hosts and from an agent to its member. Errors keep their fail.Kind.
package rpc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/fail"
)

const (
	maxRequestBytes = 1 << 20
	maxReplyBytes   = 16 << 20
)

var statusOf = map[fail.Kind]int{
	fail.Failed:  http.StatusInternalServerError,
	fail.Invalid: http.StatusBadRequest,
	fail.Denied:  http.StatusForbidden,
	fail.Unsafe:  http.StatusConflict,
	fail.Stale:   http.StatusPreconditionFailed,
	fail.Locked:  http.StatusLocked,
	fail.NotYet:  http.StatusTooEarly,
	fail.Busy:    http.StatusTooManyRequests,
}

// None is the request or reply of a call that has none.
type None struct{}

// Conn is where calls go.
type Conn struct {
	Transport http.RoundTripper
	URL       string
}

// Method is one call's path and types, shared by its callers and its handler. The call must be safe to repeat.
type Method[Req, Reply any] string

// Once is a Method that is not safe to repeat, and so is never sent a second time.
type Once[Req, Reply any] string

// Caller is a Method or a Long.
type Caller[Req, Reply any] interface {
	Call(ctx context.Context, conn Conn, req Req) (Reply, error)
}

// Long is a Method whose reply may be of any size.
type Long[Req, Reply any] string

// Call makes the call.
func (l Long[Req, Reply]) Call(ctx context.Context, conn Conn, req Req) (reply Reply, err error) {
	body, err := Method[Req, Reply](l).Open(ctx, conn, req)
	if err != nil {
		return reply, err
	}
	defer body.Close()
	err = json.NewDecoder(body).Decode(&reply)
	// The connection is kept only if its reply has been read to the end.
	_, _ = io.Copy(io.Discard, body)
	return reply, err
}

// Handle serves the call with fn.
func (l Long[Req, Reply]) Handle(mux *http.ServeMux, fn func(context.Context, Req) (Reply, error)) {
	Method[Req, Reply](l).Handle(mux, fn)
}

// ErrNoReply is in the error of a Once that may or may not have been carried out.
var ErrNoReply = errors.New("no reply came")

// Call makes the call.
func (o Once[Req, Reply]) Call(ctx context.Context, conn Conn, req Req) (Reply, error) {
	return Method[Req, Reply](o).call(ctx, conn, req, false)
}

// Handle serves the call with fn.
func (o Once[Req, Reply]) Handle(mux *http.ServeMux, fn func(context.Context, Req) (Reply, error)) {
	Method[Req, Reply](o).Handle(mux, fn)
}

// Call makes the call. After a 429 it waits for Retry-After and retries, until ctx ends.
func (m Method[Req, Reply]) Call(ctx context.Context, conn Conn, req Req) (Reply, error) {
	return m.call(ctx, conn, req, true)
}

func (m Method[Req, Reply]) call(ctx context.Context, conn Conn, req Req, repeatable bool) (Reply, error) {
	var reply Reply
	body, err := m.open(ctx, conn, req, repeatable)
	if err != nil {
		return reply, err
	}
	defer body.Close()
	data, err := io.ReadAll(io.LimitReader(body, maxReplyBytes+1))
	if err != nil {
		return reply, err
	}
	if len(data) > maxReplyBytes {
		return reply, fmt.Errorf("the reply to %s is over %d MiB", m, maxReplyBytes>>20)
	}
	err = json.Unmarshal(data, &reply)
	return reply, err
}

// Send is Call for a caller that needs no reply.
func (m Method[Req, Reply]) Send(ctx context.Context, conn Conn, req Req) error {
	_, err := m.Call(ctx, conn, req)
	return err
}

// Open makes the call and returns the reply as a stream.
func (m Method[Req, Reply]) Open(ctx context.Context, conn Conn, req Req) (io.ReadCloser, error) {
	return m.open(ctx, conn, req, true)
}

func (m Method[Req, Reply]) open(ctx context.Context, conn Conn, req Req, repeatable bool) (io.ReadCloser, error) {
	data, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	for {
		r, err := http.NewRequestWithContext(ctx, http.MethodPost, conn.URL+string(m), bytes.NewReader(data))
		if err != nil {
			return nil, err
		}
		if repeatable {
			// This lets net/http send the request again when a kept connection turns out dead.
			r.Header["Idempotency-Key"] = nil
		}
		resp, err := conn.Transport.RoundTrip(r)
		if err != nil && !repeatable {
			return nil, fmt.Errorf("%w: %w", ErrNoReply, err)
		} else if err != nil {
			return nil, err
		}
		if resp.StatusCode == http.StatusOK {
			return resp.Body, nil
		}
		if err := readError(resp); !fail.Busy.Is(err) || !waitToRetry(ctx, resp.Header) {
			return nil, err
		}
	}
}

func readError(resp *http.Response) error {
	defer resp.Body.Close()
	text, _ := io.ReadAll(io.LimitReader(resp.Body, 64<<10))
	err := errors.New(strings.TrimSpace(string(text)))
	for kind, status := range statusOf {
		if status == resp.StatusCode {
			return kind.Wrap(err)
		}
	}
	return fmt.Errorf("%s: %w", resp.Status, err)
}

func waitToRetry(ctx context.Context, h http.Header) bool {
	seconds, _ := strconv.Atoi(h.Get("Retry-After"))
	// The jitter keeps callers that were rejected together from retrying together.
	wait := time.Duration(max(seconds, 1))*time.Second + rand.N(250*time.Millisecond)
	select {
	case <-ctx.Done():
		return false
	case <-time.After(wait):
		return true
	}
}

// Handle serves the call with fn.
func (m Method[Req, Reply]) Handle(mux *http.ServeMux, fn func(context.Context, Req) (Reply, error)) {
	m.HandleStream(mux, func(ctx context.Context, req Req, w http.ResponseWriter) error {
		resume := pauseWriteTimeout(ctx, w)
		reply, err := fn(ctx, req)
		resume()
		if err != nil {
			return err
		}
		w.Header().Set("Content-Type", "application/json")
		return json.NewEncoder(w).Encode(reply)
	})
}

// pauseWriteTimeout leaves the server's WriteTimeout for the reply alone. It does not end work that takes longer,
// such as the check of a large database, and would only lose the result.
func pauseWriteTimeout(ctx context.Context, w http.ResponseWriter) (resume func()) {
	server, _ := ctx.Value(http.ServerContextKey).(*http.Server)
	if server == nil || server.WriteTimeout == 0 {
		return func() {}
	}
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Time{})
	return func() { _ = control.SetWriteDeadline(time.Now().Add(server.WriteTimeout)) }
}

// Accept is Handle for a function that has no reply.
func (m Method[Req, Reply]) Accept(mux *http.ServeMux, fn func(context.Context, Req) error) {
	m.Handle(mux, func(ctx context.Context, req Req) (Reply, error) {
		var none Reply
		return none, fn(ctx, req)
	})
}

// HandleStream serves the call with a function that writes its own reply.
func (m Method[Req, Reply]) HandleStream(mux *http.ServeMux, fn func(context.Context, Req, http.ResponseWriter) error) {
	mux.HandleFunc("POST "+string(m), func(w http.ResponseWriter, r *http.Request) {
		var req Req
		if err := Peek(r, &req); err != nil {
			WriteError(w, err)
			return
		}
		// The server's read deadline is for the request; it must not cancel a long call.
		_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
		reply := &stream{ResponseWriter: w}
		switch err := fn(r.Context(), req, reply); {
		case err == nil:
		case reply.begun:
			// The status has been sent. Only a broken connection can tell the caller that the reply is incomplete.
			klog.V(1).InfoS("A reply was cut short", "call", m, "reason", err)
			panic(http.ErrAbortHandler)
		default:
			WriteError(w, err)
		}
	})
}

// Peek decodes a request, and leaves it to be read again.
func Peek[Req any](r *http.Request, req *Req) error {
	data, err := io.ReadAll(http.MaxBytesReader(nil, r.Body, maxRequestBytes))
	if err == nil && len(data) > 0 {
		err = json.Unmarshal(data, req)
	}
	if err != nil {
		return fail.Invalid.Errorf("unreadable request: %w", err)
	}
	r.Body = io.NopCloser(bytes.NewReader(data))
	return nil
}

// stream notes whether the reply has begun.
type stream struct {
	http.ResponseWriter
	begun bool
}

func (s *stream) Write(p []byte) (int, error) {
	s.begun = true
	return s.ResponseWriter.Write(p)
}

// Unwrap serves http.ResponseController.
func (s *stream) Unwrap() http.ResponseWriter { return s.ResponseWriter }

// WriteError answers with err and the status of its kind.
func WriteError(w http.ResponseWriter, err error) {
	if fail.Busy.Is(err) {
		w.Header().Set("Retry-After", "1")
	}
	http.Error(w, err.Error(), statusOf[fail.KindOf(err)])
}
