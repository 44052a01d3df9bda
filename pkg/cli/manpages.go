package cli

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// manPagesCommand is for those who build packages. It writes roff itself, because cobra's generator would link a
// Markdown parser into every host's binary, and the help texts are not Markdown.
func manPagesCommand() *cobra.Command {
	return command(&cobra.Command{
		Use: "man-pages DIR", Short: "Write a man page for each command into a directory", Hidden: true, Args: cobra.ExactArgs(1),
	}, func(cmd *cobra.Command, args []string) error {
		if err := os.MkdirAll(args[0], 0o755); err != nil {
			return err
		}
		return writeManPages(cmd.Root(), args[0])
	})
}

func writeManPages(cmd *cobra.Command, dir string) error {
	if err := os.WriteFile(filepath.Join(dir, manName(cmd)+".1"), []byte(manPage(cmd)), 0o644); err != nil {
		return err
	}
	for _, child := range documentedChildren(cmd) {
		if err := writeManPages(child, dir); err != nil {
			return err
		}
	}
	return nil
}

func documentedChildren(cmd *cobra.Command) []*cobra.Command {
	return slices.DeleteFunc(slices.Clone(cmd.Commands()), func(child *cobra.Command) bool { return !child.IsAvailableCommand() })
}

func manName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

// manPage leaves the date out, so that a release's pages are the same whenever they are built.
func manPage(cmd *cobra.Command) string {
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	var page strings.Builder
	fmt.Fprintf(&page, ".TH %s 1 \"\" \"etcdpivot %s\" \"etcdpivot Manual\"\n", roff(strings.ToUpper(manName(cmd))), roff(cmd.Root().Version))
	// A flag or a path that is hyphenated at the end of a line cannot be copied.
	page.WriteString(".nh\n.ad l\n")
	section := func(title, body string) {
		if body != "" {
			fmt.Fprintf(&page, ".SH %s\n%s\n", title, strings.TrimSuffix(body, "\n"))
		}
	}
	section("NAME", roff(manName(cmd)+" - "+cmd.Short))
	synopsis := cmd.UseLine()
	if cmd.HasAvailableSubCommands() {
		synopsis = cmd.CommandPath() + " [command] [flags]"
	}
	section("SYNOPSIS", ".B "+roff(synopsis))
	section("DESCRIPTION", roff(cmp.Or(cmd.Long, cmd.Short+".")))
	section("COMMANDS", manCommands(cmd))
	section("OPTIONS", manFlags(cmd.NonInheritedFlags()))
	section("GLOBAL OPTIONS", manFlags(cmd.InheritedFlags()))
	if cmd.HasExample() {
		section("EXAMPLES", ".nf\n"+roff(cmd.Example)+"\n.fi")
	}
	if cmd.HasParent() {
		section("SEE ALSO", ".BR "+roff(manName(cmd.Parent()))+" (1)")
	}
	return page.String()
}

func manCommands(cmd *cobra.Command) string {
	var list strings.Builder
	for _, child := range documentedChildren(cmd) {
		fmt.Fprintf(&list, ".TP\n.BR %s (1)\n%s\n", roff(manName(child)), roff(child.Short))
	}
	return list.String()
}

// manFlags takes each flag's text from pflag, which alone knows when a default is worth showing.
func manFlags(flags *pflag.FlagSet) string {
	var list strings.Builder
	flags.VisitAll(func(f *pflag.Flag) {
		if f.Hidden {
			return
		}
		alone := pflag.NewFlagSet(f.Name, pflag.ContinueOnError)
		alone.AddFlag(f)
		spelling, usage, _ := strings.Cut(strings.TrimSpace(alone.FlagUsages()), "  ")
		fmt.Fprintf(&list, ".TP\n\\fB%s\\fR\n%s\n", roff(spelling), roff(strings.TrimSpace(usage)))
	})
	return list.String()
}

// roffEscapes keeps the characters that a typesetter would replace with ones that a shell does not understand.
var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, `"`, `\(dq`, "`", `\(ga`, "~", `\(ti`, "^", `\(ha`, "\n.", "\n\\&.")

// roff escapes text. A line that starts with a period would otherwise be taken for a request.
func roff(text string) string { return roffEscapes.Replace("\n" + text)[1:] }
