package prometheus

import (
	"testing"
	"time"
)

func TestScaleChangesTimesAndNothingElse(t *testing.T) {
	scale := Scale{Limit: 10 * time.Minute, Divisor: 30}
	for text, want := range map[string]string{
		"for: 5m":                           "for: 10s",
		"for: 25h":                          "for: 20s",
		"scrape_interval: 15s":              "scrape_interval: 500ms",
		`rate(a{b="c"}[5m]) > 3 or d[7d]`:   `rate(a{b="c"}[10s]) > 3 or d[20s]`,
		"age > 2 * 60 and count > 200000":   "age > 4 and count > 200000",
		"age > 25 * 3600":                   "age > 20",
		"expiry - time() < 30 * 86400":      "expiry - time() < 30 * 86400",
		"summary: It has waited for 5 days": "summary: It has waited for 5 days",
	} {
		if got := scale.Apply(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
	if got := (Scale{Divisor: 30}).Apply("for: 1h"); got != "for: 2m" {
		t.Errorf("without a limit, an hour became %q", got)
	}
}
