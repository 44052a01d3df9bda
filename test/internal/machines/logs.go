package machines

import (
	"os"
	"path/filepath"
	"strings"
)

const shownLines = 25

// showLogs prints the end of each log, since the disks go with the test.
func (m *Machine) showLogs() {
	for _, pattern := range []string{"var/log/*.log", "var/log/pods/*/*/*.log"} {
		files, _ := filepath.Glob(m.disk(pattern))
		for _, file := range files {
			if data, _ := os.ReadFile(file); len(data) > 0 {
				lines := strings.Split(strings.TrimSpace(string(data)), "\n")
				m.site.t.Logf("%s:%s\n%s", m.Name, strings.TrimPrefix(file, m.disk("")), strings.Join(lines[max(0, len(lines)-shownLines):], "\n"))
			}
		}
	}
}
