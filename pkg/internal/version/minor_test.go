package version

import (
	"encoding/json"
	"testing"
)

func TestParseMinor(t *testing.T) {
	for text, want := range map[string]string{"3.6": "3.6", "v3.6": "3.6", "3.6.5": "3.6", "3.5.21-0": "3.5", "v3.7.0-rc.1": "3.7", "3.10": "3.10"} {
		if got, err := ParseMinor(text); err != nil || got.String() != want {
			t.Errorf("%q: got %s (%v), want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", "3", "3.", "3,6", "0.0", "-3.6", "3.6x", "3.6.", "3.6.5.1", "latest", "3.99999999999999999999"} {
		if got, err := ParseMinor(text); err == nil {
			t.Errorf("%q was taken for %s", text, got)
		}
	}
}

func TestMinorsAreOrderedByNumber(t *testing.T) {
	for _, pair := range [][2]Minor{{{}, {3, 5}}, {{3, 9}, {3, 10}}, {{3, 10}, {4, 0}}} {
		if older, newer := pair[0], pair[1]; older.Compare(newer) != -1 || newer.Compare(older) != 1 || newer.Compare(newer) != 0 {
			t.Errorf("%s is not ordered before %s", older, newer)
		}
	}
}

func TestMinorIsAStringInJSON(t *testing.T) {
	var back Minor
	text, _ := json.Marshal(Minor{3, 6})
	if err := json.Unmarshal(text, &back); err != nil || string(text) != `"3.6"` || back != (Minor{3, 6}) {
		t.Errorf("got %s, and from that %s (%v)", text, back, err)
	}
}
