package e2e

import (
	"math"
	"testing"

	"github.com/anishathalye/porcupine"
)

func TestHistoryCheckSeesALostWrite(t *testing.T) {
	write := porcupine.Operation{Input: call{"/a", "new"}, Output: "", Call: 1, Return: 2}
	read := porcupine.Operation{Input: call{key: "/a"}, Output: "", Call: 3, Return: 4}
	Equal(t, "an acknowledged write that is gone", (&history{ops: []porcupine.Operation{write, read}}).linearizable(), false)
	write.Return = math.MaxInt64
	Equal(t, "a failed write that is not there", (&history{ops: []porcupine.Operation{read}, unknown: []porcupine.Operation{write}}).linearizable(), true)
}
