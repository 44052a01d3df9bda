package cli

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"
)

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
