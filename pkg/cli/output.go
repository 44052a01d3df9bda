package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"sigs.k8s.io/yaml"

	"github.com/etcdpivot/etcdpivot/pkg/internal/platform/progress"
)

const dryRunText = "This was a dry run; nothing was changed."

// console prints what a workflow reports.
type console struct{ stderr io.Writer }

func (c console) Warn(message string)     { fmt.Fprintln(c.stderr, "Warning: "+message) }
func (c console) Progress(message string) { fmt.Fprintln(c.stderr, message) }

func (c console) Transfer(label string) (update func(done, total int64), finish func()) {
	bar := progress.NewBar(c.stderr, label)
	return bar.Set, bar.Close
}

// outputFlag is -o. The first of its formats is the default.
type outputFlag struct {
	value   string
	formats []string
}

func newOutputFlag(formats ...string) *outputFlag { return &outputFlag{formats[0], formats} }

// newResultFlag is -o for a command that prints text unless a script asks for JSON.
func newResultFlag() *outputFlag { return newOutputFlag("text", "json") }

func (o *outputFlag) AddFlags(fs *pflag.FlagSet) {
	fs.VarP(o, "output", "o", strings.Join(o.formats, ", "))
}

func (o *outputFlag) isText() bool { return o.value == "text" }

// aside is where text goes that comes before the result. It must not get into a script's JSON.
func (o *outputFlag) aside(cmd *cobra.Command) io.Writer {
	if o.isText() {
		return cmd.OutOrStdout()
	}
	return cmd.ErrOrStderr()
}

func (o *outputFlag) choices() []string { return o.formats }
func (o *outputFlag) String() string    { return o.value }
func (o *outputFlag) Type() string      { return "format" }

func (o *outputFlag) Set(value string) error {
	if !slices.Contains(o.formats, value) {
		return fmt.Errorf("write %s", strings.Join(o.formats, " or "))
	}
	o.value = value
	return nil
}

// write prints value in the chosen format, and as text by the given function.
func write[T any](w io.Writer, o *outputFlag, value T, text func(io.Writer, T)) error {
	switch o.value {
	case "json":
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(value)
	case "yaml":
		data, err := yaml.Marshal(value)
		if err == nil {
			_, err = w.Write(data)
		}
		return err
	}
	text(w, value)
	return nil
}

// writeChanged prints the result of a command that has no more to report than whether it changed anything.
func writeChanged(cmd *cobra.Command, o *outputFlag, changed bool, text string) error {
	type result struct {
		Changed bool `json:"changed"`
	}
	return write(cmd.OutOrStdout(), o, result{changed}, func(w io.Writer, _ result) { fmt.Fprintln(w, text) })
}

func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 3, ' ', 0) }

func printSteps(w io.Writer, steps []string) {
	for i, step := range steps {
		fmt.Fprintf(w, "%2d. %s\n", i+1, step)
	}
}

const columns = 80

// writeWrapped prints text after a label, in lines that fit the columns and are indented as far as the label.
// It never breaks a word, so that a path or an ID can be copied.
func writeWrapped(w io.Writer, label, text string) {
	indent := strings.Repeat(" ", len(label))
	line, empty := label, true
	for word := range strings.FieldsSeq(text) {
		if !empty && utf8.RuneCountInString(line+" "+word) > columns {
			fmt.Fprintln(w, line)
			line, empty = indent, true
		}
		if !empty {
			line += " "
		}
		line, empty = line+word, false
	}
	fmt.Fprintln(w, line)
}
