package admintest

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
)

func TestBothEndsOfAPipeWriteBeforeEitherReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client, server := bufferedPipe()
		for _, end := range []net.Conn{client, server} {
			for _, record := range []string{"last words", ", goodbye"} {
				if _, err := io.WriteString(end, record); err != nil {
					t.Fatal(err)
				}
			}
		}
		_ = client.Close()
		defer server.Close()
		if got, err := io.ReadAll(server); string(got) != "last words, goodbye" || err != nil {
			t.Errorf("the server read %q and %v", got, err)
		}
	})
}

// synctest fails a test that leaves a goroutine behind.
func TestAnAbandonedDialLeavesNothingRunning(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := (pipeListener{}).dial(ctx); !errors.Is(err, context.Canceled) {
			t.Errorf("the dial gave %v", err)
		}
	})
}
