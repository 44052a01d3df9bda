package admintest

import (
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
