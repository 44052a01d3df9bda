package logsink

import (
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestLinesAreDroppedAndCountedWhileNobodyReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reader, writer := io.Pipe()
		log, began := New(writer), time.Now()
		for _, line := range []string{"stuck", "dropped", "dropped"} {
			fmt.Fprintln(log, line)
		}
		if time.Since(began) != writeTimeout {
			t.Errorf("three lines took %s", time.Since(began))
		}
		read := make(chan []byte)
		go func() {
			all, _ := io.ReadAll(reader)
			read <- all
		}()
		synctest.Wait()
		fmt.Fprintln(log, "later")
		_ = writer.Close()
		if got := string(<-read); got != "stuck\n2 lines were dropped, because the log was not being read.\nlater\n" {
			t.Errorf("the log is %q", got)
		}
	})
}
