//go:build dist

package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// helpFurniture is what the help has and a man page words differently: headings, the usage and the list of commands.
var helpFurniture = regexp.MustCompile(`^([A-Z][\w ]*:$|Use "|  etcdpivot.* \[(flags|command)\]$|  [a-z-]+ +[A-Z])`)

func TestDistManPagesSayWhatTheHelpSays(t *testing.T) {
	needs(t, "dpkg", "man")
	manPath := filepath.Join(shell(t, `dpkg_in root --install "$DIST/$NAME.deb"`), "root/usr/share/man")
	oneLine := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	count := 0
	for _, command := range commands(t) {
		if strings.Contains(command, " -") {
			continue
		}
		count++
		words := strings.Fields(command)
		name := strings.Join(words, "-")
		var warnings strings.Builder
		man := exec.CommandContext(t.Context(), "man", "--warnings=w", "--manpath", manPath, name)
		// The page is so wide that no line is broken.
		man.Env, man.Stderr = append(os.Environ(), "LC_ALL=C.UTF-8", "MANWIDTH=1000"), &warnings
		out, err := man.Output()
		if err != nil || warnings.Len() > 0 {
			t.Errorf("man %s: %v\n%s", name, err, &warnings)
			continue
		}
		page := oneLine(string(out))
		if !strings.Contains(page, "etcdpivot "+distVersion) {
			t.Errorf("man %s does not name the release", name)
		}
		for _, line := range strings.Split(output(t, append(words[1:], "--help")...), "\n") {
			if !helpFurniture.MatchString(line) && !strings.Contains(page, oneLine(line)) {
				t.Errorf("man %s lacks %q", name, line)
			}
		}
	}
	if pages, err := os.ReadDir(filepath.Join(manPath, "man1")); err != nil || len(pages) != count {
		t.Errorf("%d commands have %d pages: %v", count, len(pages), err)
	}
}
