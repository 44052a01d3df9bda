package api

import (
	"bytes"
	"regexp"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	startsAsJSON = regexp.MustCompile(`^\s*(\{|//|/\*)`)
	// Strings are matched too, so that what looks like a comment inside one is kept.
	jsonStringOrComment = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|(?m:(?:^|[\s,{\[])//.*$)|(?s:/\*.*?\*/)|\t`)
)

// normalizeText turns a file as editors save it into UTF-8 that a YAML parser accepts, line for line.
func normalizeText(data []byte) []byte {
	text := toUTF8(data)
	text = bytes.TrimRight(text, "\x1a") // the end-of-file mark of DOS tools
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	if startsAsJSON.Match(text) {
		text = jsonStringOrComment.ReplaceAllFunc(text, plainJSON)
	}
	return text
}

func toUTF8(data []byte) []byte {
	var withoutBOM transform.Transformer = transform.Nop
	switch {
	case len(data) >= 2 && data[0] != 0 && data[1] == 0:
		withoutBOM = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM).NewDecoder()
	case len(data) >= 2 && data[0] == 0 && data[1] != 0:
		withoutBOM = unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM).NewDecoder()
	case !utf8.Valid(data):
		withoutBOM = charmap.Windows1252.NewDecoder()
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(withoutBOM), data)
	if err != nil {
		return data // the parser says what is wrong with it
	}
	return text
}

// plainJSON rewrites what JSON files may contain but YAML rejects: comments, tabs and the escape \/.
func plainJSON(token []byte) []byte {
	switch token[0] {
	case '\'':
		return token
	case '"':
		parts := bytes.Split(token, []byte(`\\`))
		for i := range parts {
			parts[i] = bytes.ReplaceAll(parts[i], []byte(`\/`), []byte("/"))
		}
		return bytes.Join(parts, []byte(`\\`))
	case ',', '{', '[':
		return token[:1]
	}
	return append(bytes.Repeat([]byte("\n"), bytes.Count(token, []byte("\n"))), ' ')
}
