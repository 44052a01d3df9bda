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

// helpFlag matches a flag in the help: its spellings, its text, and the default that ends the text.
var helpFlag = regexp.MustCompile(`^ +((?:-\w, )?--[\w-]+)\S*(?: \S+)?  +(.*?)( \(default "?(.*?)"?\))?$`)

// says reports whether a page has a line of the help. A page gives a flag's default beside its name, and not after its text.
func says(page, line string) bool {
	flag := helpFlag.FindStringSubmatch(line)
	if flag == nil {
		return strings.Contains(page, oneLine(line))
	}
	name, text := regexp.QuoteMeta(flag[1]), regexp.QuoteMeta(oneLine(flag[2]))
	defaultAfterText := name + `\[?=\S* ` + text + regexp.QuoteMeta(flag[3])
	defaultBesideName := name + `\[?="?` + regexp.QuoteMeta(flag[4]) + `["\]]? ` + text
	return regexp.MustCompile(defaultAfterText + "|" + defaultBesideName).MatchString(page)
}

func oneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestDistBinaryDoesNotLinkTheGeneratorOfManPages(t *testing.T) {
	shell(t, `
tar -xzf "$DIST/$NAME.tar.gz"
go version -m "$NAME/etcdpivot" >modules
grep -q github.com/spf13/cobra modules
if grep -e md2man -e blackfriday modules; then exit 1; fi
`)
}

func TestDistManPagesSayWhatTheHelpSays(t *testing.T) {
	needs(t, "dpkg", "man")
	manPath := filepath.Join(shell(t, `dpkg_in root --install "$DIST/$NAME.deb"`), "root/usr/share/man")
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
			if !helpFurniture.MatchString(line) && !says(page, line) {
				t.Errorf("man %s lacks %q", name, line)
			}
		}
	}
	if pages, err := os.ReadDir(filepath.Join(manPath, "man1")); err != nil || len(pages) != count {
		t.Errorf("%d commands have %d pages: %v", count, len(pages), err)
	}
}
