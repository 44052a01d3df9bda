// Command meter runs a command, and prints one line: its exit code, the bytes of its output, its wall time and CPU time
// in seconds, and its peak anonymous memory in MiB. The kernel's own peak would count mapped files too.
package main

import (
	"fmt"
	"log"
	"os"
	"os/exec"
	"strings"
	"time"
)

// counter keeps only the start of the output, which may say why the command has failed.
type counter struct {
	bytes int
	start []byte
}

func (c *counter) Write(p []byte) (int, error) {
	const kept = 8 << 10
	c.bytes, c.start = c.bytes+len(p), append(c.start, p[:min(len(p), kept-len(c.start))]...)
	return len(p), nil
}

func main() {
	var output counter
	cmd := exec.Command(os.Args[1], os.Args[2:]...)
	cmd.Stdout, cmd.Stderr = &output, os.Stderr
	began := time.Now()
	if err := cmd.Start(); err != nil {
		log.Fatal(err)
	}
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	var peak float64
	for tick := time.Tick(10 * time.Millisecond); ; {
		select {
		case <-tick:
			peak = max(peak, anonymousMiB(cmd.Process.Pid))
		case <-ended:
			s := cmd.ProcessState
			if !s.Success() {
				log.Printf("Its output begins:\n%s", output.start)
			}
			fmt.Println(s.ExitCode(), output.bytes, time.Since(began).Seconds(), (s.UserTime() + s.SystemTime()).Seconds(), peak)
			return
		}
	}
}

// anonymousMiB is 0 once the process has ended.
func anonymousMiB(pid int) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	var kiB float64
	_, _ = fmt.Sscan(rest, &kiB)
	return kiB / 1024
}
