package trimmer

import (
	"testing"
	"testing/synctest"
)

// A pass that was already under way has not seen a copy that was set aside since it began.
func TestCatchUpWaitsForAPassThatBeganAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var trimmer Trimmer
		done := make(chan error, 1)
		go func() { done <- trimmer.CatchUp(t.Context()) }()
		synctest.Wait()

		trimmer.passed.Notify()
		synctest.Wait()
		if len(done) > 0 {
			t.Fatal("it returned at the end of the pass that was under way")
		}

		trimmer.passed.Notify()
		if err := <-done; err != nil {
			t.Errorf("after a whole pass: %v", err)
		}
	})
}
