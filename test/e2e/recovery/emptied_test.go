package recovery

import (
	"errors"
	"os"
	"testing"

	"github.com/etcdpivot/etcdpivot/test/internal/e2e"
)

// The runbook says to leave a host out of --lost if it still answers.
func TestHostsThatAnswerWithEmptyDisksNeedNotBeNamedAsLost(t *testing.T) {
	c := e2e.Installed(t)
	emptied := c.NodesBut(c.Host("cp-1"))
	for _, h := range emptied {
		c.Must(h.Kill())
	}
	for _, h := range emptied {
		c.Must(errors.Join(os.RemoveAll(h.DataDir()), h.Start()))
	}
	c.Says("NoQuorum", "DataMissing")
	c.Run("recover", "--yes")
	c.Run("wait", "--for", "condition=NodesServing", "--timeout", "2m")
}
