package machines

import (
	"testing"
	"time"
)

// Patience bounds every wait and command. It only turns a hang into a failure, and measures nothing.
const Patience = 3 * time.Minute

// Eventually calls check until it returns nil, and otherwise fails the test with its last error.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}
