package api

import (
	"bytes"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

var (
	startsAsJSON = regexp.MustCompile(`^\s*(\{|//|/\*)`)
	// Strings are matched too, so that what looks like a comment inside one is kept.
	jsonStringOrComment = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|(?m:(?:^|[\s,{\[])//.*$)|(?s:/\*.*?\*/)|\t`)
)

// normalizeText turns a file as editors save it into UTF-8 that a YAML parser accepts, line for line.
func normalizeText(data []byte) []byte {
	// Bytes that are not text become U+FFFD, which does no harm in a comment, and which the decoder refuses in a value.
	text, _, _ := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), runes.ReplaceIllFormed()), data)
	text = bytes.TrimRight(text, "\x1a") // the end-of-file mark of DOS tools
	text = bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))
	text = bytes.ReplaceAll(text, []byte("\r"), []byte("\n"))
	if startsAsJSON.Match(text) {
		text = jsonStringOrComment.ReplaceAllFunc(text, plainJSON)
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
