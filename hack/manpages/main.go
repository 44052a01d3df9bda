// Manpages writes a man page for each command of etcdpivot into a directory. It is a program of its own, so that the
// Markdown parser behind cobra's generator stays out of the binary that the hosts run.
package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"

	"github.com/etcdpivot/etcdpivot/pkg/cli"
)

// copyable keeps a flag or a path fit to be copied into a shell. A typesetter would otherwise hyphenate it, and replace
// these characters with others that look alike.
const copyable = `.nh
.ad l
.char - \-
.char ' \(aq
.char ` + "`" + ` \(ga
.char ~ \(ti
.char ^ \(ha
`

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: manpages DIR")
		os.Exit(2)
	}
	root := cli.NewCommand()
	root.DisableAutoGenTag = true
	root.InitDefaultVersionFlag()
	escapeHelp(root)
	if err := writePages(root, os.Args[1]); err != nil {
		fmt.Fprintln(os.Stderr, "manpages:", err)
		os.Exit(1)
	}
}

// markup matches each character that can have a meaning in Markdown.
var markup = regexp.MustCompile("[-\\\\`*_{}\\[\\]()#+.!:|&<>~]")

func escape(text string) string { return markup.ReplaceAllString(text, `\$0`) }

// escapeHelp is needed because the generator takes every help text for Markdown, and ours are plain text.
func escapeHelp(cmd *cobra.Command) {
	cmd.Short, cmd.Long = escape(cmd.Short), escape(cmd.Long)
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		_, usage := pflag.UnquoteUsage(flag)
		flag.Usage = escape(usage)
	})
	for _, child := range cmd.Commands() {
		escapeHelp(child)
	}
}

// flagEntry matches a flag, and the tab before its text, which roff would run together on one line.
var flagEntry = regexp.MustCompile(`(?m)^(?:\.PP\n)?(\\fB-.*)\n\t`)

func writePages(cmd *cobra.Command, dir string) error {
	// The date is fixed, so that a release's pages are the same whenever they are built.
	date := time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)
	header := doc.GenManHeader{Section: "1", Date: &date, Source: "etcdpivot " + cmd.Root().Version, Manual: "etcdpivot Manual"}
	var page bytes.Buffer
	if err := doc.GenMan(cmd, &header, &page); err != nil {
		return err
	}
	// .TH resets the layout, so these requests follow it.
	text := strings.Replace(page.String(), "\n.SH ", "\n"+copyable+".SH ", 1)
	text = flagEntry.ReplaceAllString(text, ".TP\n$1\n")
	name := strings.ReplaceAll(cmd.CommandPath(), " ", "-") + ".1"
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
		return err
	}
	for _, child := range cmd.Commands() {
		if !child.IsAvailableCommand() {
			continue
		}
		if err := writePages(child, dir); err != nil {
			return err
		}
	}
	return nil
}
