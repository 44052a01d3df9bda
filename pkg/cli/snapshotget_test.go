package cli

import (
	"strings"
	"testing"
	"unicode"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func TestAManifestKeepsEveryCharacterAndNoTerminalObeysIt(t *testing.T) {
	for _, text := range []string{"\x1b[2J", "\x7f", "a\u0085b", "\u009b2J", "a\u2028 b", "\ufeff\uffff", "a\r\nb\n", "\ttea \U0001f375\n"} {
		for _, format := range []string{"yaml", "json"} {
			printed, err := manifestText(&unstructured.Unstructured{Object: map[string]any{"text": text}}, format)
			var read struct{ Text string }
			if err == nil {
				err = yaml.Unmarshal([]byte(printed), &read)
			}
			obeyed := strings.ContainsFunc(printed, func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' })
			if err != nil || read.Text != text || obeyed {
				t.Errorf("%q is printed in %s as %q, and read as %q (%v)", text, format, printed, read.Text, err)
			}
		}
	}
}
